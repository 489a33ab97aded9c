"""The ``gaitzoo`` command. Each command imports its work when it runs, so that help is quick."""

import io
import logging
import sys
from typing import Any

import typer

from gaitzoo.cli import data, gallery, inference, training
from gaitzoo.cli.shared import printable
from gaitzoo.errors import GaitzooError, explain

# typer does not export this base of all its complaints about a command line.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Gait recognition from silhouettes.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    inference.demo,
    inference.models,
    data.prepare,
    inference.embed,
    inference.identify,
    training.train,
    training.pretrain,
    inference.evaluate,
    data.synth,
    inference.export,
):
    app.command()(command)
app.add_typer(gallery.app, name="gallery")


def main() -> None:
    """Run the command line. A fault that the user can put right is one line and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the console lacks loses no output.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("gaitzoo")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="gaitzoo", standalone_mode=False))
    except _UsageError as error:
        sys.exit(f"error: {error.format_message()} (see --help)")
    except (GaitzooError, OSError, ValueError) as error:
        sys.exit(f"error: {printable(explain(error))}")
