"""``gaitzoo demo``, ``models``, ``embed``, ``identify`` and ``export``."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli import shared, video
from gaitzoo.cli.shared import open_model, print_csv, print_notes, print_table
from gaitzoo.errors import unknown


def demo(
    picture: Annotated[
        Path | None, Option(help="Draw each probe beside its matches in this image.")
    ] = None,
) -> None:
    """Enrol a few rendered walkers with the bundled weights, and identify their other walks."""
    outcome = gaitzoo.demo.run()
    print_table(outcome.rows())
    typer.echo(f"\n{outcome.summary()}")
    if picture:
        outcome.save_picture(picture)
        typer.echo(f"{picture}: each probe beside its nearest people")


def models(
    pattern: Annotated[str, Argument(help="A shell pattern, such as 'gat*'.")] = "*",
    pretrained: Annotated[bool, Option("--pretrained", help="Only those with weights.")] = False,
) -> None:
    """List the models, their sizes and their weights."""
    if not (names := gaitzoo.list_models(pattern, pretrained)):
        raise ValueError(unknown("model", pattern, gaitzoo.list_models(pretrained=pretrained)))
    print_table([gaitzoo.zoo.describe(name).cells() for name in names])


def embed(
    model: shared.Model,
    clips: Annotated[
        list[Path], Argument(help="Clips, folders of clips, or videos of one walker.")
    ],
    out: Annotated[Path | None, Option(help="Save names and embeddings in this .npz file.")] = None,
    alignment: Annotated[
        Literal["clean", "exact", "area", "resize", "none"] | None,
        Option(
            help="How to align masks. The default suits the model; the rest are for benchmarks."
        ),
    ] = None,
    fixed_camera: shared.FixedCamera = False,
    track: shared.Track = None,
    checkpoint: shared.Checkpoint = None,
    untrained: shared.Untrained = False,
    device: shared.Device = None,
    precision: shared.Precision = None,
    half: shared.Half = False,
) -> None:
    """Embed clips. Without --out, print each one's nearest other clip."""
    if out and out.suffix.lower() != ".npz":
        raise ValueError(f"--out takes a .npz file, got {out}")
    embedder = open_model(model, checkpoint, untrained, device, "float16" if half else precision)
    walker = shared.one_walker(track, fixed_camera)
    result = gaitzoo.inference.embed_paths(embedder, clips, alignment=alignment, walker=walker)
    if out:
        result.save(out)
        typer.echo(f"{out}: embeddings {list(result.embeddings.shape)}")
    else:
        print_table(result.nearest())
    print_notes(result.omissions.lines())


def identify(
    model: shared.Model,
    gallery: Annotated[
        Path, Option(help="A folder of <person>/.../<sequence>, or a saved gallery.")
    ],
    probes: Annotated[
        list[Path] | None, Argument(help="Clips and folders of clips, or videos.")
    ] = None,
    false_accept_rate: shared.FalseAcceptRate = None,
    top: Annotated[int, Option(min=1, help="People to list for each probe.")] = 3,
    output: Annotated[Literal["table", "csv", "json"], Option("--format")] = "table",
    fixed_camera: shared.FixedCamera = False,
    draw: Annotated[
        Path | None, Option(help="Write the video with outlines and names to this .mp4 file.")
    ] = None,
    camera: Annotated[
        str | None, Option(help="Name people live, from a device or an address such as rtsp://...")
    ] = None,
    save: Annotated[
        Path | None, Option(help="Keep the gallery in this file, with any people already in it.")
    ] = None,
    checkpoint: shared.Checkpoint = None,
    untrained: shared.Untrained = False,
    device: shared.Device = None,
    precision: shared.Precision = None,
) -> None:
    """Say who is walking in each clip, or in each track of a video."""
    from gaitzoo.data.listing import is_video

    videos = list(filter(is_video, probes or ()))
    if not (probes or save or camera):
        raise ValueError("give clips or a video to look up, or --save to keep the gallery")
    if (videos and videos != probes) or (probes and camera):
        raise ValueError("give clips, or videos, or a camera: one kind at a time")
    if draw and len(videos) != 1:
        raise ValueError("--draw takes one video file")
    omissions = gaitzoo.data.Omissions()
    embedder = open_model(model, checkpoint, untrained, device, precision)
    enrolled = gaitzoo.inference.open_gallery(embedder, gallery, omissions, false_accept_rate, save)
    if save:
        print_notes([f"{save}: {len(enrolled)} clips of {len(enrolled.people)} people"])
    if camera or videos:
        options = {
            "k": top,
            "segmenter": gaitzoo.video.choose_segmenter(fixed_camera, None, device),
        }
        if camera:
            video.print_live(enrolled, camera, output, **options)
        else:
            video.print_names(enrolled, videos, output, draw=draw, **options)
    elif probes:
        answers = gaitzoo.inference.identify_paths(enrolled, probes, top, omissions)
        if output == "table":
            print_table(answers.rows())
        elif output == "csv":
            print_csv(answers.to_csv())
        else:
            typer.echo(answers.to_json(), nl=False)
    if probes and enrolled.threshold is None:
        print_notes(["a ranking, not an identification: pass --false-accept-rate for that"])
    print_notes(omissions.lines())


def export(
    model: shared.Model,
    out: Annotated[Path, Option(help="The .onnx file to write.")],
    calibration: Annotated[
        Path | None, Option(help="A folder of typical clips: write int8.")
    ] = None,
    checkpoint: shared.Checkpoint = None,
    untrained: shared.Untrained = False,
) -> None:
    """Export to ONNX, with free batch and time axes, and check the file against PyTorch."""
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"--out takes an .onnx file, got {out}")
    clips = [walk.path for walk in gaitzoo.data.find_walks(calibration)] if calibration else None
    loaded = open_model(model, checkpoint, untrained, "cpu").model
    if isinstance(loaded, gaitzoo.runtime.OnnxModel):
        raise ValueError(f"{model} is exported already")
    error = gaitzoo.export_onnx(loaded, out, clips)
    typer.echo(f"{out}: within {error:.1e} of PyTorch (relative L2)")
