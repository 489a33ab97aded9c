"""The ``gaitzoo`` command. Each command imports its work when it runs, so that help is quick."""

import logging
import sys

import typer

from gaitzoo.cli import data, inference, training
from gaitzoo.errors import GaitzooError, explain

app = typer.Typer(
    help="Gait recognition from silhouettes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    inference.models,
    data.prepare,
    inference.embed,
    inference.identify,
    training.train,
    inference.evaluate,
    inference.export,
):
    app.command()(command)


def main() -> None:
    """Run the command line. A fault that the user can put right is one line and exit status 1."""
    log = logging.getLogger("gaitzoo")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="gaitzoo")
    except (GaitzooError, OSError, ValueError) as error:
        sys.exit(f"error: {explain(error)}")
