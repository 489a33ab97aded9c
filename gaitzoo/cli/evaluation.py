"""``gaitzoo evaluate``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import gaitzoo
from gaitzoo.cli import shared
from gaitzoo.cli.shared import open_model, print_notes, print_table
from gaitzoo.files import unused_path
from gaitzoo.tables import check_table_path, save_table


def evaluate(
    model: shared.Model,
    data: shared.Data,
    protocol: Annotated[
        str | None,
        Option(help="A benchmark's protocol. The default is the one that `prepare` recorded."),
    ] = None,
    gallery: Annotated[
        str | None,
        Option(help="Use the walks that match this pattern, such as '*_1', as the gallery."),
    ] = None,
    probes: Annotated[
        str | None,
        Option(help="Use the walks that match this pattern as probes; by default, the rest."),
    ] = None,
    partition: shared.Partition = None,
    allow_missing: shared.AllowMissing = False,
    include_training_people: shared.IncludeTrainingPeople = False,
    details: Annotated[
        bool, Option("--details", help="Add 95 % intervals, scores by view and verification.")
    ] = False,
    against: Annotated[
        str | None, Option(metavar="MODEL", help="Compare with this model on the same probes.")
    ] = None,
    table: shared.Table = None,
    view_table: Annotated[
        Path | None, Option(help="Write the scores by view to such a file.")
    ] = None,
    probe_table: Annotated[
        Path | None, Option(help="Write each probe's result to such a file.")
    ] = None,
    json: Annotated[Path | None, Option(help="Write the full report here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the CMC curves in this image.")] = None,
    submission: Annotated[Path | None, Option(help="Write GREW's CSV here.")] = None,
    checkpoint: shared.Checkpoint = None,
    untrained: shared.Untrained = False,
    device: shared.Device = None,
    precision: shared.Precision = None,
    half: shared.Half = False,
) -> None:
    """Score a model on a benchmark or on your own people."""
    from gaitzoo import distributed

    # A missing extra, a wrong suffix or a wrong name shows before the work.
    draw, precision = gaitzoo.plot.cmc if plot else None, "float16" if half else precision
    for path in filter(None, (table, view_table, probe_table)):
        check_table_path(path)
    embedders = [open_model(model, checkpoint, untrained, device, precision)]
    embedders += [open_model(against, None, False, device, precision)] if against else []
    with distributed.launched(distributed.best_device(device)):
        report, *others = (
            gaitzoo.evaluate(
                embedder,
                data,
                protocol=protocol,
                gallery=gallery,
                probes=probes,
                partition=partition,
                allow_missing=allow_missing,
                include_training_people=include_training_people,
            )
            for embedder in embedders
        )
        if distributed.rank():
            return
    rows = report.rows(intervals=details)
    print_table(rows, *([report.view_rows(), report.verification_rows()] if details else []))
    typer.echo(report.summary())
    print_notes(report.notes)
    for other in others:
        typer.echo(f"\nthe lead over {against}, in points:")
        print_table(report.comparison_rows(other))
    if json:
        report.save_json(json)
    if table:
        save_table(rows, table)
    if probe_table:
        report.save(probe_table, "probes")
    if view_table:
        report.save(view_table, "views")
    if submission or report.submission:
        submission = submission or unused_path(Path("grew-submission.csv"))
        report.save_submission(submission)
        typer.echo(f"{submission}: {len(report.submission)} probes, for GREW's server to score")
    if draw and plot:
        gaitzoo.plot.save(draw(report), plot)
