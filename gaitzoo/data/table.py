"""Tables as spreadsheets save them."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gaitzoo.errors import DatasetError, explain, name_some, unknown
from gaitzoo.files import StrPath, as_path, read_bounded

_DELIMITERS = ";\t,"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", ".", "?"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Text cells under headings. ``lines`` gives each row's line in the file."""

    name: str
    headings: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str

    def has(self, heading: str) -> bool:
        return heading.strip().casefold() in map(str.casefold, self.headings)

    def column(self, heading: str) -> list[str]:
        """Return the cells under a heading, in any letter case."""
        wanted = heading.strip().casefold()
        found = [index for index, name in enumerate(self.headings) if name.casefold() == wanted]
        if not found:
            raise DatasetError(
                f"{self.name}: {unknown('column', heading, [*filter(None, self.headings)])}. The "
                "first row must hold the headings"
            )
        if len(found) > 1:
            raise DatasetError(f"{self.name} has {len(found)} columns named {heading!r}")
        return [row[found[0]] if found[0] < len(row) else "" for row in self.rows]

    def numbers(self, cells: Sequence[str]) -> list[float]:
        """Read cells that have a decimal point or a decimal comma."""
        if strays := [cell for cell in cells if not is_number(cell)]:
            raise DatasetError(
                f"{self.name} has text among its numbers ({name_some(map(repr, strays))}); leave "
                "a cell empty where the value is unknown"
            )
        commas = [cell for cell in cells if "," in cell]
        grouped = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
        if commas and grouped and (self.delimiter != ";" or any("." in cell for cell in cells)):
            raise DatasetError(
                f"{self.name} has {commas[0]!r}, whose comma may mark decimals or thousands; save "
                "the column without thousands separators, or with decimal points"
            )
        return [float(cell.replace(",", ".")) for cell in cells]


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and math.isfinite(float(cell.replace(",", ".")))


def read_table(path: StrPath) -> Table:
    """Read a CSV file with commas, semicolons or tabs, whose first row holds the headings."""
    path = as_path(path)
    try:
        content = read_bounded(path, mebibytes=256)
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} is not Unicode text; save it as CSV UTF-8") from error
    except (OSError, ValueError) as error:
        raise DatasetError(f"cannot read {path}: {explain(error)}") from error
    text = re.sub(r"\Asep=.", "", text)  # Excel's hint, which the headings repeat.
    heading = re.sub(r'"[^"]*"', "", re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0])
    delimiter = next((mark for mark in _DELIMITERS if mark in heading), ",")
    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DatasetError(f"{path}, line {reader.line_num}: {error}") from error
    if len(rows := [(line, row) for line, row in rows if any(row)]) < 2:
        raise DatasetError(f"{path} needs a row of headings, and rows under it")
    headings = rows[0][1]
    for line, row in rows:
        if any(row[len(headings) :]):
            raise DatasetError(
                f"{path}, line {line}: {len(row)} cells under {len(headings)} headings; is there "
                "a title above the headings, a decimal comma, or a name that needs quotes?"
            )
    lines, cells = zip(*rows[1:], strict=True)
    return Table(str(path), headings, list(cells), list(lines), delimiter)
