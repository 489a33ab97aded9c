"""``gaitzoo prepare``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli.shared import Dataset, Partition, print_notes


def prepare(
    source: Annotated[
        Path, Argument(help="A raw benchmark, or a folder of <person>/.../<sequence>.")
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    dataset: Dataset = None,
    partition: Partition = None,
    workers: Annotated[int | None, Option(min=1, help="The default is one a core.")] = None,
) -> None:
    """Align a dataset once, for fast training. Run it again to resume."""
    done = gaitzoo.data.prepare(
        source, out, dataset=dataset, partition=partition, workers=workers or -1
    )
    print_notes(done.omissions.lines())
    typer.echo(
        f"{out}: {done.clips} clips, {done.frames} frames; {len(done.omissions.clips)} skipped"
    )
