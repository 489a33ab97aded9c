"""A class or a number for each walk, from a table."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from natsort import natsorted

from gaitzoo.data.table import Table, is_missing, is_number, read_table
from gaitzoo.data.tree import Walk
from gaitzoo.errors import DatasetError, name_some, unknown
from gaitzoo.files import StrPath

Kind = Literal["class", "number"]

_MOST_LEVELS, _MOST_CLASSES = 10, 1000


@dataclass(frozen=True)
class Labels:
    """One column of a table, matched to walks.

    Attributes:
        classes: their names, as the table spells them; empty for a number.
        values: each matched walk's number, or the index of its class.
        groups: each person's site or family, if a column was named for that.
        notes: the rows and walks that did not match, and how the column was read.
    """

    target: str
    classes: tuple[str, ...]
    values: dict[Walk, float]
    groups: dict[str, str]
    notes: list[str]


def read_labels(
    path: StrPath,
    walks: Sequence[Walk],
    target: str,
    *,
    key: str | None = None,
    group: str | None = None,
    kind: Kind | None = None,
) -> Labels:
    """Match a table's rows to walks.

    Args:
        target: the column to predict.
        key: the column that names a person or a walk; the default is ``walk``, or else ``person``.
        group: a column, such as a site, whose people must stay together.
        kind: the default is a class for text and for a few whole numbers that recur.
    """
    if kind not in (None, *get_args(Kind)):
        raise ValueError(unknown("kind", str(kind), get_args(Kind)))
    table = read_table(path)
    cells = table.column(target)
    rows, notes = _match(table, walks, key)
    known = {walk: [row for row in own if not is_missing(cells[row])] for walk, own in rows.items()}
    if blank := [walk for walk in known if not known[walk]]:
        notes.append(f"left out {_name_walks(blank, walks)}, whose {target} is empty")
    if not (used := sorted({row for own in known.values() for row in own})):
        raise DatasetError(f"{table.name} gives no walk a {target}: {'; '.join(notes)}")
    classes, numbers = _interpret(table, [cells[row] for row in used], kind, notes)
    value = dict(zip(used, numbers, strict=True))
    for walk, own in known.items():
        if len({value[row] for row in own}) > 1:
            lines = name_some(table.lines[row] for row in own)
            raise DatasetError(
                f"{table.name} gives {walk.name} different values of {target} (lines {lines}); "
                "to label each walk, add a column named walk"
            )
    if len(set(numbers)) < 2:
        raise DatasetError(f"every walk has the same {target}, so there is nothing to predict")
    known = {walk: own for walk, own in known.items() if own}
    groups = _groups(table, group, known) if group else {}
    return Labels(target, classes, {w: value[own[0]] for w, own in known.items()}, groups, notes)


def _match(
    table: Table, walks: Sequence[Walk], key: str | None
) -> tuple[dict[Walk, list[int]], list[str]]:
    """Return the rows that name each walk or its person, and notes on the rest."""
    if not (key := key or next(filter(table.has, ("walk", "person")), None)):
        raise DatasetError(
            f"{table.name} has no column named person or walk (it has "
            f"{name_some(table.headings, 10)}); name the one to use with --key"
        )
    members: dict[str, list[Walk]] = {}
    for walk in walks:  # Any folder on the way down to a walk stands for it.
        folders = {"/".join(walk.key[: depth + 1]) for depth in range(len(walk.key))}
        for name in folders | {walk.name + walk.path.suffix * walk.path.is_file()}:
            members.setdefault(name, []).append(walk)
    loosely: dict[str, list[str]] = {}
    for name in members:
        loosely.setdefault(_loose(name), []).append(name)

    names = [cell.replace("\\", "/").removeprefix("./").strip("/") for cell in table.column(key)]
    people = table.column("person") if key.casefold() == "walk" and table.has("person") else []
    rows: dict[Walk, list[int]] = {}
    unmatched = []
    for row, name in enumerate(names):
        if people and ("/" not in name or _loose(f"{people[row]}/{name}") in loosely):
            name = f"{people[row]}/{name}".strip("/")  # The walk is named within its person.
        found = [name] if name in members else loosely.get(_loose(name), [])
        if len(found) > 1:
            raise DatasetError(
                f"{table.name}, line {table.lines[row]}: {name!r} could be {name_some(found)}"
            )
        for walk in members[found[0]] if found else ():
            rows.setdefault(walk, []).append(row)
        unmatched += [repr(name)] * (not found)
    notes = []
    if unmatched:
        notes.append(f"{len(unmatched)} row(s) match no walk: {name_some(unmatched, 20)}")
    if absent := [walk for walk in walks if walk not in rows]:
        notes.append(f"left out {_name_walks(absent, walks)}, which the table lacks")
    return {walk: rows[walk] for walk in walks if walk in rows}, notes


def _loose(name: str) -> str:
    """Undo what typing and spreadsheets do to a name: ``007`` may come back as ``7`` or ``7.0``."""
    parts = unicodedata.normalize("NFKC", name).casefold().split("/")
    return "/".join(re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", part.strip()) for part in parts)


def _name_walks(some: Sequence[Walk], walks: Iterable[Walk]) -> str:
    """Name these walks, or just their person where all of a person's are among them."""
    chosen = set(some)
    partly = {walk.person for walk in walks if walk not in chosen}
    names = dict.fromkeys(walk.name if walk.person in partly else walk.person for walk in some)
    return f"{len(some)} walk(s) ({name_some(names, 20)})"


def _interpret(
    table: Table, cells: list[str], kind: Kind | None, notes: list[str]
) -> tuple[tuple[str, ...], list[float]]:
    """Return the names of the classes, if these cells are classes, and each cell's value."""
    levels = {_loose(cell): cell for cell in reversed(cells)}
    numeric = [cell for cell in levels.values() if is_number(cell)]
    if kind is None and 2 * len(numeric) > len(levels) > 2:
        whole = all(number.is_integer() for number in table.numbers(numeric))
        recurring = len(levels) <= min(_MOST_LEVELS, len(cells) / 3)
        kind, other = ("class", "number") if whole and recurring else ("number", "class")
        if whole:
            notes.append(f"each value is read as a {kind}; if it is a {other}, pass --kind {other}")
    if kind == "number":
        return (), table.numbers(cells)
    if len(levels) > _MOST_CLASSES:
        raise DatasetError(f"{table.name} has {len(levels):,} classes, above {_MOST_CLASSES:,}")
    index = {level: number for number, level in enumerate(natsorted(levels))}
    return tuple(levels[level] for level in index), [index[_loose(cell)] for cell in cells]


def _groups(table: Table, column: str, rows: dict[Walk, list[int]]) -> dict[str, str]:
    cells, groups = table.column(column), dict[str, str]()
    for walk, own in rows.items():
        for row in own:
            if is_missing(cells[row]):
                raise DatasetError(f"{table.name}, line {table.lines[row]}: {column} is empty")
            if groups.setdefault(walk.person, _loose(cells[row])) != _loose(cells[row]):
                raise DatasetError(f"{table.name} puts {walk.person} in more than one {column}")
    return groups
