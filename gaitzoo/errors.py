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


class VideoError(GaitzooError, ValueError):
    """Footage that cannot be read, or that does not show what is needed."""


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


class WriteError(GaitzooError, OSError):
    """A file that could not be written. Whatever it was to replace is still there."""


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


def explain(error: BaseException) -> str:
    """Put an error on one line; a pydantic error becomes its faulty fields."""
    from pydantic import ValidationError

    if isinstance(error, JSONDecodeError):
        return f"it is not valid JSON: {error}"
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split()) or type(error).__name__
    faults = ((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors())
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def explain_hub_error(error: BaseException) -> str:
    """Name the cause of a failed request to the Hub, which its client often wraps in another."""
    from huggingface_hub import errors

    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    statuses = (getattr(getattr(each, "response", None), "status_code", 0) for each in chain)
    status = next(filter(None, statuses), 0)
    kinds = {
        errors.GatedRepoError: "the repository is gated; accept its terms and run `hf auth login`",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.RemoteEntryNotFoundError: "the repository has no such file",
        errors.HFValidationError: "a Hub id looks like org/name",
    }
    by_status = {
        401: "no such repository, or it is private and needs `hf auth login` (HTTP 401)",
        403: "access is forbidden (HTTP 403): your token lacks the right, or a proxy blocks it",
        404: "no such repository, or none that you may see (HTTP 404)",
        429: "the Hub is limiting your rate of requests (HTTP 429); wait, and try again",
    }
    if named := next((text for kind, text in kinds.items() if isinstance(error, kind)), None):
        return named
    if status >= 400:
        return by_status.get(status, f"the Hub's server failed (HTTP {status}); try again later")
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it is not cached, and the Hub is offline or cannot be reached"
    if type(error).__module__.startswith("http"):
        return f"the connection broke ({explain(error)}); try again"
    return explain(error)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import requires

        listed = (line.partition(";") for line in requires("gaitzoo") or ())
        packages = " ".join(
            f'"{name.strip()}"' for name, _, marker in listed if f"'{extra}'" in marker
        )
        raise MissingExtraError(
            f"this needs {error.name}, from gaitzoo's {extra} extra: run pip install {packages}"
        ) from error
