"""``gaitzoo gallery add``, ``remove``, ``list`` and ``calibrate``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli import shared
from gaitzoo.cli.shared import open_model, print_notes, print_table

app = typer.Typer(help="Keep enrolled people in a file.", rich_markup_mode=None)

File = Annotated[Path, Argument(metavar="GALLERY", help="The gallery's file.")]
Model = Annotated[str, Option(help="The model that makes the gallery's embeddings.")]


@app.command()
def add(
    gallery: File,
    clips: Annotated[
        list[Path],
        Argument(help="Folders of <person>/.../<sequence>; or, with --person, clips or videos."),
    ],
    person: Annotated[str | None, Option(help="The name of the person in all these clips.")] = None,
    model: Model = shared.DEFAULT_MODEL,
    false_accept_rate: shared.FalseAcceptRate = None,
    fixed_camera: shared.FixedCamera = False,
    track: shared.Track = None,
    checkpoint: shared.Checkpoint = None,
    device: shared.Device = None,
) -> None:
    """Add people to a gallery, and create the gallery if it does not exist."""
    omissions = gaitzoo.data.Omissions()
    with gaitzoo.inference.editing(gallery, open_model(model, checkpoint, False, device)) as people:
        gaitzoo.inference.enrol(
            people, clips, person, omissions, shared.one_walker(track, fixed_camera)
        )
        if false_accept_rate is not None:
            people.calibrate(false_accept_rate)
    print_notes(omissions.lines())
    _describe(gallery, people)


@app.command()
def remove(gallery: File, people: Annotated[list[str], Argument(help="Their names.")]) -> None:
    """Delete people's names and embeddings from a gallery."""
    with gaitzoo.inference.editing(gallery) as enrolled:
        for person in dict.fromkeys(people):
            enrolled.remove(person)
    _describe(gallery, enrolled)


@app.command("list")
def list_people(gallery: File) -> None:
    """List the people in a gallery."""
    enrolled = gaitzoo.Gallery.load(gallery)
    print_table([{"person": name, "clips": str(n)} for name, n in enrolled.clip_counts().items()])
    _describe(gallery, enrolled)


@app.command()
def calibrate(
    gallery: File,
    false_accept_rate: Annotated[
        float, Option(help="The share of strangers that may be taken for somebody enrolled.")
    ] = 0.01,
    strangers: Annotated[
        Path | None, Option(help="A folder of clips of people who are not enrolled.")
    ] = None,
    model: Model = shared.DEFAULT_MODEL,
    checkpoint: shared.Checkpoint = None,
    device: shared.Device = None,
) -> None:
    """Set the threshold that tells enrolled people from strangers."""
    clips = [walk.path for walk in gaitzoo.data.find_walks(strangers)] if strangers else []
    embedder = open_model(model, checkpoint, False, device) if clips else None
    with gaitzoo.inference.editing(gallery, embedder) as enrolled:
        enrolled.calibrate(false_accept_rate, clips)
    _describe(gallery, enrolled)


def _describe(path: Path, gallery: "gaitzoo.Gallery") -> None:
    state = "not calibrated" if gallery.threshold is None else f"threshold {gallery.threshold:.4f}"
    if gallery.threshold is not None and gallery.false_accept_rate:
        state += f", for a false-accept rate of {gallery.false_accept_rate:g}"
    typer.echo(f"{path}: {len(gallery)} clips of {len(gallery.people)} people; {state}")
