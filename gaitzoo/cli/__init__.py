"""The ``gaitzoo`` command. Each command imports its work when it runs, so that help is quick."""

import argparse
import importlib
import io
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from gaitzoo.cli import data, evaluation, gallery, inference, labels, training, video
from gaitzoo.errors import GaitzooError, explain
from gaitzoo.tables import printable

_IMPORT = "--import"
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
    video.extract,
    data.prepare,
    inference.embed,
    inference.identify,
    training.adapt,
    training.train,
    training.pretrain,
    evaluation.evaluate,
    labels.cross_validate,
    labels.predict,
    data.synth,
    inference.export,
):
    app.command()(command)
app.add_typer(gallery.app, name="gallery")


@app.callback()
def _import_modules(
    modules: Annotated[
        list[str] | None,
        typer.Option(_IMPORT, metavar="MODULE", help="First import the module of your own models."),
    ] = None,
) -> None:
    for module in modules or ():
        path = Path(module).expanduser()
        sys.path.insert(0, str(path.parent.absolute()))
        try:
            importlib.import_module(path.name.removesuffix(".py"))
        except ModuleNotFoundError as error:
            raise ValueError(f"cannot import {module}: {error}") from error


def _imports_first(words: list[str]) -> list[str]:
    """Let ``--import`` stand after a command too, where its other options are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, prog="gaitzoo")
    parser.add_argument(_IMPORT, action="append", default=[], dest="modules")
    found, rest = parser.parse_known_args(words)
    return [*(f"{_IMPORT}={module}" for module in found.modules), *rest]


def main() -> None:
    """Run the command line. A fault that the user can put right is one line and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the console lacks loses no output.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("gaitzoo")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        words = _imports_first(sys.argv[1:]) or ["--help"]
        sys.exit(app(words, prog_name="gaitzoo", standalone_mode=False))
    except _UsageError as error:
        sys.exit(f"error: {error.format_message()} (see --help)")
    except (GaitzooError, OSError, ValueError) as error:
        sys.exit(f"error: {printable(explain(error))}")
