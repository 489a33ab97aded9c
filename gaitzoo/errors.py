"""The errors that gaitzoo raises for causes a user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from json import JSONDecodeError


class GaitzooError(Exception):
    """Base of the errors below."""


class ClipError(GaitzooError, ValueError):
    """Masks that cannot be read as a clip."""


class DatasetError(GaitzooError, ValueError):
    """A folder or partition that cannot be read as a dataset."""


class WeightsError(GaitzooError, RuntimeError):
    """Weights that are missing, damaged or not the ones asked for."""


class GalleryError(GaitzooError, ValueError):
    """A gallery that cannot do what it is asked."""


class TrainingError(GaitzooError, RuntimeError):
    """A run that cannot start or go on."""


class RankError(GaitzooError, RuntimeError):
    """An error that happened in another process of the same job."""


class ExportError(GaitzooError, RuntimeError):
    """A model that cannot be exported exactly, or a file that is not such an export."""


class MissingExtraError(GaitzooError, ImportError):
    """An optional dependency that is not installed."""


def name_some(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the error for a mistyped name, with the nearest real ones."""
    known = sorted(known)
    if nearest := get_close_matches(name.lower(), known):
        return f"unknown {kind} {name!r}; did you mean {', '.join(nearest)}?"
    return f"unknown {kind} {name!r}; choose from {name_some(known, 20)}"


def explain(error: Exception) -> str:
    """Put an error on one line; a pydantic error becomes its faulty fields."""
    from pydantic import ValidationError

    if isinstance(error, JSONDecodeError):
        return f"it is not valid JSON: {error}"
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split()) or type(error).__name__
    faults = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors())
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}: run pip install 'gaitzoo[{extra}]'"
        ) from error
