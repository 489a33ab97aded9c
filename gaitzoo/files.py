"""Writing files so that an interruption never leaves half of one."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

StrPath = str | os.PathLike[str]
SCRATCH_PREFIX = ".partial-"


@contextmanager
def atomic_folder(folder: StrPath) -> Iterator[Path]:
    """Yield a scratch folder whose files move into ``folder`` once all are written."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as scratch:
        yield Path(scratch)
        # JSON goes last: it describes the other files, so its arrival marks them complete.
        written = sorted(Path(scratch).iterdir(), key=lambda path: path.suffix == ".json")
        for path in written:
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        for path in written:
            path.replace(folder / path.name)


@contextmanager
def atomic_file(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` once it is written."""
    path = Path(path)
    with atomic_folder(path.parent) as scratch:
        yield scratch / path.name


def write_text(path: StrPath, text: str) -> None:
    """Replace a file with UTF-8 text, line ends as given."""
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: StrPath, value: object) -> None:
    """Replace a file with indented JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=True) + "\n")


def read_bounded(path: StrPath, *, mebibytes: int) -> bytes:
    """Read a small file, raising ValueError for one past the limit."""
    with Path(path).expanduser().open("rb") as file:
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
    csv.writer(text, lineterminator="\n").writerows(
        ["'" * cell.startswith(tuple("=+-@\t\r")) + cell for cell in map(str, row)] for row in rows
    )
    return text.getvalue()
