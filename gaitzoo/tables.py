"""Rows of text as CSV, Markdown and LaTeX, in which a name stays a name."""

import re
from collections.abc import Mapping, Sequence

from gaitzoo.files import StrPath, as_path, csv_text, write_text

Rows = Sequence[Mapping[str, str]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "²": r"$^2$"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"[": "{[}", "*": "{*}"}


def to_csv(rows: Rows) -> str:
    return csv_text([list(rows[0]), *(row.values() for row in rows)])


def to_markdown(rows: Rows) -> str:
    from tabulate import tabulate

    def as_text(cell: str) -> str:
        return re.sub(r"(\\*)([|\[])", r"\1\1\\\2", printable(cell)).replace("<", "&lt;")

    cells = [{as_text(name): as_text(cell) for name, cell in row.items()} for row in rows]
    return tabulate(cells, "keys", "github", disable_numparse=True) + "\n"


def to_latex(rows: Rows) -> str:
    """Return a ``tabular`` for the booktabs package."""
    head, *body = (
        " & ".join(printable(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in [list(rows[0]), *(row.values() for row in rows)]
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


_FORMATS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex}


def check_table_path(path: StrPath) -> None:
    if as_path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"a table is saved as {', '.join(_FORMATS)}, got {path}")


def save_table(rows: Rows, path: StrPath) -> None:
    """Write rows in the format that the suffix names: ``.csv``, ``.md`` or ``.tex``."""
    check_table_path(path)
    if not rows:
        raise ValueError(f"there is no row to write to {path}")
    write_text(path, _FORMATS[as_path(path).suffix.lower()](rows))


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: ascii(found[0])[1:-1], text)
