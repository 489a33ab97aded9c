"""The arguments and output that several commands share."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gaitzoo

DEFAULT_MODEL = "gat_nano.synth"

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
Data = Annotated[Path, Option(help="A folder of <person>/.../<sequence>.")]
Dataset = Annotated[
    str | None,
    Option(
        help="Follow this benchmark: casiab, ccgr_mini, ccpg, gait3d, grew, oumvlp or sustech1k."
    ),
]
Partition = Annotated[Path | None, Option(help="A JSON file with TRAIN_SET and TEST_SET.")]
AllowMissing = Annotated[
    bool,
    Option(
        "--allow-missing", help="Go on if the partition names people or walks that are missing."
    ),
]


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Print rows as a Markdown table, which reads well in a terminal too."""
    from tabulate import tabulate

    cells = [{_as_text(name): _as_text(cell) for name, cell in row.items()} for row in rows]
    typer.echo(tabulate(cells, "keys", "github", disable_numparse=True))


def print_csv(text: str) -> None:
    """Print CSV. Into a file or a pipe it goes as UTF-8, which can hold every name."""
    typer.echo(text if sys.stdout.isatty() else text.encode(errors="backslashreplace"), nl=False)


def print_notes(lines: Iterable[str]) -> None:
    """Print remarks where they do not mix with the results."""
    for line in lines:
        typer.echo(printable(line), err=True)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: ascii(found[0])[1:-1], text)


def _as_text(cell: str) -> str:
    """Keep a name from ending its cell, or from acting as HTML or a link."""
    return re.sub(r"(\\*)([|\[])", r"\1\1\\\2", printable(cell)).replace("<", "&lt;")


def open_model(
    model: str,
    checkpoint: Path | None,
    untrained: bool,
    device: str | None,
    precision: "gaitzoo.runtime.engine.Precision | None" = None,
) -> "gaitzoo.Embedder":
    """Prepare the model that a command's arguments name."""
    from gaitzoo.distributed import best_device

    loaded = gaitzoo.inference.load_model(
        model, best_device(device), checkpoint=checkpoint, untrained=untrained
    )
    return gaitzoo.Embedder(loaded, precision)
