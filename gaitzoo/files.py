"""Writing files so that an interruption never leaves half of one."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from gaitzoo.errors import WriteError, explain

if TYPE_CHECKING:
    import numpy as np

StrPath = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


def as_path(path: StrPath) -> Path:
    """Read a user's path. Every reader and writer starts here, so that ``~`` means one thing."""
    return Path(path).expanduser()


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Name the file and the cause if the body cannot write, as on a full disk."""
    try:
        yield
    except WriteError:
        raise
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or explain(error)
        raise WriteError(f"cannot write {path}: {cause}") from error


@contextmanager
def atomic_folder(folder: StrPath) -> Iterator[Path]:
    """Yield a scratch folder whose files move into ``folder`` once all are written."""
    folder = as_path(folder)
    with writing(folder), _scratch(folder) as scratch:
        yield scratch
        # JSON goes last: it describes the other files, so its arrival marks them complete.
        written = sorted(scratch.iterdir(), key=lambda path: path.suffix == ".json")
        for path in written:
            _flush(path)
        for path in written:
            path.replace(folder / path.name)


@contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path``, or the file that it links to, once written."""
    target = as_path(path).resolve()
    with writing(path), _scratch(target.parent) as scratch:
        yield (written := scratch / target.name)
        _flush(written)
        written.replace(target)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as scratch:
        yield Path(scratch)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_array(path: StrPath, array: "np.ndarray") -> None:
    """Replace a ``.npy`` file."""
    import numpy as np

    # Through memory, since NumPy's own writer can cut a file short without an error.
    np.save(content := io.BytesIO(), array)
    with atomic_file(path) as scratch:
        scratch.write_bytes(content.getvalue())


def write_text(path: StrPath, text: str) -> None:
    """Replace a file with UTF-8 text, line ends as given."""
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: StrPath, value: object) -> None:
    """Replace a file with indented JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=True) + "\n")


def explain_unreadable(path: Path, error: Exception) -> str:
    """Name the cause of a failed read. A download may have saved something else instead."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(64).lstrip().lower()
        if start.startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
        if start.startswith((b"<!doctype html", b"<html")):
            return "it is a web page, not the file itself; download it again by its direct link"
    return explain(error)


def read_bounded(path: StrPath, *, mebibytes: int) -> bytes:
    """Read a small file, raising ValueError for one past the limit."""
    with as_path(path).open("rb") as file:
        content = file.read(mebibytes * 2**20 + 1)
    if len(content) > mebibytes * 2**20:
        raise ValueError(f"it is larger than {mebibytes} MiB")
    return content


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read one of our JSON files, raising ValueError if its format is newer than ``newest``."""
    fields = json.loads(read_bounded(path, mebibytes=1))
    check_version(fields, newest)
    return fields


def check_version(fields: object, newest: int) -> None:
    """Raise ValueError unless ``fields`` has a ``format_version`` that we can read."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise ValueError(
            "it has no whole number as its format_version, so gaitzoo did not write it"
        )
    if version > newest:
        raise ValueError(
            f"it has format {version}, from a newer gaitzoo; this one reads up to {newest}, "
            "so upgrade"
        )


def unused_path(path: Path) -> Path:
    """Return ``path``, numbered if need be so that it replaces nothing."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(candidate for candidate in chain([path], numbered) if not candidate.exists())


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Format rows as CSV. A leading quote keeps a spreadsheet from running a name as a formula."""
    text = io.StringIO()
    for row in rows:
        cells = ["'" * bool(re.match(r"\s*[=+\-@]|[\t\r]", cell)) + cell for cell in map(str, row)]
        # The writer leaves these bare, and spreadsheets start a new row or cell at them.
        quoting: Any = csv.QUOTE_ALL if re.search("[\r\t;]", "".join(cells)) else csv.QUOTE_MINIMAL
        csv.writer(text, lineterminator="\n", quoting=quoting).writerow(cells)
    return text.getvalue()
