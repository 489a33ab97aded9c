"""``gaitzoo extract``, and what ``identify`` does with footage."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli import shared
from gaitzoo.cli.shared import print_csv, print_notes, print_table
from gaitzoo.tables import printable, to_csv


def extract(
    footage: Annotated[
        Path, Argument(help="A video, a folder of videos, or a folder of one video's pictures.")
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    fixed_camera: shared.FixedCamera = False,
    rate: Annotated[float, Option(help="Frames a second, for a folder of pictures.")] = 25,
    device: shared.Device = None,
) -> None:
    """Write a folder of masks for each person in a video. Run it again to resume."""
    segmenter = gaitzoo.video.choose_segmenter(fixed_camera, None, device)
    results = gaitzoo.video.extract(footage, out, segmenter=segmenter, rate=rate)
    for result in results:
        typer.echo(printable(result.summary()), err=bool(result.error))
    if failed := sum(bool(result.error) for result in results):
        raise ValueError(f"{failed} of {len(results)} videos could not be extracted")


def print_names(
    gallery: "gaitzoo.Gallery", videos: Sequence[Path], output: str, **options: Any
) -> None:
    """Print a row for each track of each video."""
    from gaitzoo.inference.naming import name_tracks

    found = []
    for path in videos:
        namings = sorted(
            name_tracks(gallery, path, progress=None, **options), key=lambda n: n.track
        )
        found += [(str(path), naming) for naming in namings]
        print_notes([f"{path}: found nobody"] * (not namings))
    rows = [{"video": path} | naming.row() for path, naming in found]
    if output == "json":
        typer.echo(json.dumps([{"video": path} | asdict(n) for path, n in found], indent=2))
    elif output == "csv" and rows:
        print_csv(to_csv(rows))
    else:
        print_table(rows)


def print_live(gallery: "gaitzoo.Gallery", camera: str, output: str, **options: Any) -> None:
    """Print a line as soon as somebody is named, until the camera stops."""
    from gaitzoo.inference.naming import name_tracks

    namings = name_tracks(gallery, gaitzoo.video.Camera(camera), live=True, **options)
    for index, naming in enumerate(namings):
        if output == "json":
            typer.echo(json.dumps(asdict(naming)))
        elif output == "csv":
            lines = to_csv([naming.row() | {"final": str(naming.final)}])
            print_csv(lines.partition("\n")[2] if index else lines)
        else:
            state = "ended" if naming.final else "in view"
            typer.echo(
                printable(f"{naming.end:.1f} s, track {naming.track} {state}: {naming.label}")
            )
