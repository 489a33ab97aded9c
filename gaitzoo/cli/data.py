"""``gaitzoo prepare`` and ``synth``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli.shared import Dataset, Partition, print_notes

Workers = Annotated[
    int | None, Option(min=1, help="Processes to use. The default is one for each core.")
]


def prepare(
    source: Annotated[
        Path, Argument(help="A raw benchmark, or a folder of <person>/.../<sequence>.")
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    dataset: Dataset = None,
    partition: Partition = None,
    model: Annotated[
        str | None, Option(help="Use this model's frame size and channels, and not 64x64 masks.")
    ] = None,
    size: Annotated[
        tuple[int, int] | None,
        Option(metavar="HEIGHT WIDTH", help="The frame size, in place of a model's."),
    ] = None,
    channels: Annotated[
        int | None, Option(min=1, max=4, help="The channels, in place of a model's.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Align a dataset once, for fast training. Run it again to resume."""
    reading = gaitzoo.data.Preprocessing()
    if model:
        reading = gaitzoo.runtime.preprocessing_for(gaitzoo.create_model(model, pretrained=False))
    done = gaitzoo.data.prepare(
        source,
        out,
        dataset=dataset,
        partition=partition,
        size=size or reading.size,
        channels=channels or reading.channels,
        workers=workers or -1,
    )
    print_notes(done.omissions.lines())
    typer.echo(
        f"{out}: {done.clips} clips, {done.frames} frames; {len(done.omissions.clips)} skipped"
    )


def synth(
    motions: Annotated[Path, Argument(help="A folder of CMU walks: 07.asf, 07_01.amc, ...")],
    out: Annotated[Path, Option(help="The folder to write.")],
    people: Annotated[int, Option(help="People to train on.")] = 200,
    test_people: Annotated[int, Option(help="People to test on.")] = 50,
    test_subject: Annotated[
        list[str] | None, Option(help="Keep this captured subject for the test people.")
    ] = None,
    walks: Annotated[int, Option(help="Walks for each person.")] = 8,
    frames: Annotated[int, Option(help="Frames in each walk, at 25 a second.")] = 40,
    damage: Annotated[float, Option(help="How badly masks are segmented; 0 is exact.")] = 1.0,
    seed: int = 0,
    workers: Workers = None,
) -> None:
    """Render a dataset of synthetic people. Run it again to resume or to add people."""
    gaitzoo.synth.write_dataset(
        motions,
        out,
        people=people,
        test_people=test_people,
        test_subjects=test_subject or (),
        walks=walks,
        frames=frames,
        damage=damage,
        seed=seed,
        workers=workers or -1,
    )
    typer.echo(f"{out}: {people} training and {test_people} test people, {walks} walks each")
