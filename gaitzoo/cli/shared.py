"""The arguments and output that several commands share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A name from `gaitzoo models`, hf-hub:org/name, a model folder or an .onnx file.",
    ),
]
Checkpoint = Annotated[Path | None, Option(help="Load this OpenGait or GLGait .pt file.")]
Untrained = Annotated[bool, Option("--untrained", help="Run with random weights.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. The default is the best one here.")]
Half = Annotated[bool, Option("--half", help="Compute in float16, which is faster on a GPU.")]
Data = Annotated[Path, Option(help="A folder of <person>/.../<sequence>.")]
Dataset = Annotated[
    str | None,
    Option(
        help="Follow this benchmark: casiab, ccgr_mini, ccpg, gait3d, grew, oumvlp or sustech1k."
    ),
]
Partition = Annotated[Path | None, Option(help="A JSON file with TRAIN_SET and TEST_SET.")]
AllowMissing = Annotated[
    bool, Option("--allow-missing", help="Go on without whatever the partition names in vain.")
]


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Print rows as a Markdown table, which reads well in a terminal too."""
    from tabulate import tabulate

    typer.echo(tabulate(rows, "keys", "github", disable_numparse=True))


def print_notes(lines: Iterable[str]) -> None:
    """Print remarks where they do not mix with the results."""
    for line in lines:
        typer.echo(line, err=True)
