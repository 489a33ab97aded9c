"""``gaitzoo cross-validate`` and ``predict``."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import gaitzoo
from gaitzoo.cli import shared
from gaitzoo.cli.shared import open_model, print_csv, print_notes, print_table
from gaitzoo.tables import check_table_path, printable, to_csv


def cross_validate(
    model: shared.Model,
    data: shared.Data,
    labels: Annotated[Path, Option(help="A CSV file with a person or walk column.")],
    target: Annotated[str, Option(help="The column to predict.")],
    key: shared.Key = None,
    group: Annotated[
        str | None, Option(help="A column, such as a site, whose people stay in one fold.")
    ] = None,
    kind: shared.Kind = None,
    folds: int = 5,
    repeats: Annotated[
        int | None, Option(help="Splits into folds; the default is 5, or 1 with --finetune.")
    ] = None,
    permutations: Annotated[int, Option(help="Shuffles of the labels, for the p-value.")] = 199,
    finetune: Annotated[
        bool, Option("--finetune", help="Train the whole model in each fold.")
    ] = False,
    steps: Annotated[
        int | None, Option(help="Training steps in each fold, with --finetune.")
    ] = None,
    include_training_people: shared.IncludeTrainingPeople = False,
    predictions: Annotated[
        Path | None, Option(help="Write each walk's out-of-fold prediction to this .csv file.")
    ] = None,
    table: shared.Table = None,
    out: Annotated[Path | None, Option(help="Save a model for `predict` in this folder.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: shared.Device = None,
) -> None:
    """Measure how well a class or a number from a spreadsheet can be predicted for new people."""
    for path in filter(None, (predictions, table)):
        check_table_path(path)
    if out:
        shared.check_new_folder(out)
    if steps and not finetune:
        raise ValueError("--steps goes with --finetune")
    report = gaitzoo.cross_validate(
        gaitzoo.inference.as_model(model, device),
        data,
        labels=labels,
        target=target,
        key=key,
        group=group,
        kind=kind,
        folds=folds,
        repeats=repeats,
        permutations=permutations,
        finetune={"steps": steps} if steps else finetune,
        include_training_people=include_training_people,
        seed=seed,
    )
    print_table(report.rows(), report.confusion_rows())
    typer.echo(printable(report.summary()))
    print_notes(report.notes)
    if predictions:
        report.save_predictions(predictions)
    if table:
        report.save(table)
    if out and report.model:
        gaitzoo.save_model(report.model, out)


def predict(
    model: shared.Model,
    clips: Annotated[list[Path], Argument(help="Clips, or folders that hold clips at any depth.")],
    by_person: Annotated[
        bool, Option("--by-person", help="Average the walks in each person's folder.")
    ] = False,
    output: Annotated[Literal["table", "csv", "json"], Option("--format")] = "table",
    device: shared.Device = None,
) -> None:
    """Label walks with a model from `cross-validate --out` or `train --labels`."""
    found = gaitzoo.predict(open_model(model, None, False, device), clips)
    rows = (found.by_person() if by_person else found).rows()
    if output == "table":
        print_table(rows)
    elif output == "csv":
        print_csv(to_csv(rows))
    else:
        typer.echo(json.dumps(rows, indent=2))
    print_notes(found.omissions.lines())
