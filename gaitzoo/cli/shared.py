"""The arguments and output that several commands share."""

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.tables import Rows, printable, to_markdown

if TYPE_CHECKING:
    from gaitzoo.runtime.footage import OneWalker

DEFAULT_MODEL = "gat_micro.synth"

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A name from `gaitzoo models`, hf-hub:org/name, a model folder or an .onnx file.",
    ),
]
Checkpoint = Annotated[
    Path | None, Option(help="Load the weights in this .pt, .ckpt or .safetensors file.")
]
Untrained = Annotated[bool, Option("--untrained", help="Run with random weights.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. The default is the best one here.")]
Precision = Annotated[
    Literal["float32", "bfloat16", "float16"] | None,
    Option(help="The default is float16 on a CUDA GPU, and float32 elsewhere."),
]
Half = Annotated[bool, Option("--half", help="The same as --precision float16.")]
FalseAcceptRate = Annotated[
    float | None, Option(help="Set a threshold that accepts at most this share of strangers.")
]
Data = Annotated[Path, Option(help="A folder with a subfolder of walks for each person.")]
Dataset = Annotated[
    str | None,
    Option(help="Use a benchmark's layout and split, such as casiab, gait3d or grew."),
]
Partition = Annotated[Path | None, Option(help="A JSON file with TRAIN_SET and TEST_SET.")]
IncludeTrainingPeople = Annotated[
    bool, Option("--include-training-people", help="Also score people whom the model has seen.")
]
FixedCamera = Annotated[
    bool,
    Option(
        "--fixed-camera", help="The camera does not move: find people by background subtraction."
    ),
]
Track = Annotated[
    int | None, Option(help="The number of the track to use, if a video shows several people.")
]
Key = Annotated[
    str | None, Option(help="The column that names the people or walks, if not person or walk.")
]
Kind = Annotated[
    Literal["class", "number"] | None,
    Option(help="Whether values such as 0 to 4 are classes or numbers."),
]
Table = Annotated[Path | None, Option(help="Write the scores to this .csv, .md or .tex file.")]
AllowMissing = Annotated[
    bool,
    Option(
        "--allow-missing", help="Go on if the partition names people or walks that are missing."
    ),
]


def print_table(*tables: Rows) -> None:
    """Print Markdown tables, which read well in a terminal too. Empty ones are left out."""
    typer.echo("\n".join(to_markdown(rows) for rows in tables if rows), nl=False)


def print_csv(text: str) -> None:
    """Print CSV. Into a file or a pipe it goes as UTF-8, which can hold every name."""
    typer.echo(text if sys.stdout.isatty() else text.encode(errors="backslashreplace"), nl=False)


def print_notes(lines: Iterable[str]) -> None:
    """Print remarks where they do not mix with the results."""
    for line in lines:
        typer.echo(printable(line), err=True)


def check_new_folder(out: Path) -> None:
    """Refuse before the work, since a gallery may depend on a model that is there."""
    if any(out.expanduser().glob("[!.]*")) or out.expanduser().is_file():
        raise ValueError(f"{out} holds files already; choose a new --out")


def one_walker(track: int | None, fixed_camera: bool) -> "OneWalker":
    from gaitzoo.runtime.footage import OneWalker

    return OneWalker(track, {"fixed_camera": fixed_camera})


def open_model(
    model: str,
    checkpoint: Path | None,
    untrained: bool,
    device: str | None,
    precision: "gaitzoo.runtime.engine.Precision | None" = None,
) -> "gaitzoo.Embedder":
    """Prepare the model that a command's arguments name."""
    with _starting_up():
        from gaitzoo.distributed import best_device
        from gaitzoo.inference.loading import load_model

    loaded = load_model(model, best_device(device), checkpoint=checkpoint, untrained=untrained)
    return gaitzoo.Embedder(loaded, precision)


@contextmanager
def _starting_up() -> Iterator[None]:
    """Spare the collector torch's imports, which never die. That is a fifth of a short command."""
    first = "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()
