"""CSV tables, as spreadsheets save and open them."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.errors import InputError

DELIMITERS = (",", ";", "\t")


def read_rows(path: Path, delimiter: str) -> list[list[str]]:
    """The rows that are not blank, with their cells stripped."""
    try:
        rows = csv.reader(io.StringIO(path.read_text("utf-8-sig")), delimiter=delimiter)
        return [cells for row in rows if any(cells := [cell.strip() for cell in row])]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: not a readable table; save it as CSV UTF-8 ({error})") from error


class Table(NamedTuple):
    """The `rows`, keyed by their titles in snake case; the header as it was written; and the lines above it."""

    rows: list[dict[str, str]]
    header: list[str]
    above: list[str]


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table below the first row that `is_header` accepts. A column without a title is keyed `#` and its place."""
    for delimiter in DELIMITERS:
        rows = read_rows(path, delimiter)
        for number, row in enumerate(rows):
            titles = ["_".join(title.lower().replace("-", " ").split()) or f"#{n}" for n, title in enumerate(row, 1)]
            if not is_header(titles):
                continue
            for title, count in Counter(titles).items():
                if count > 1:
                    raise InputError(f"{path}: two columns are titled {title}")
            for cells in rows[number + 1 :]:
                if any(cells[len(titles) :]):
                    raise InputError(f"{path}: the row that starts with {cells[0]} has more cells than the header")
            below = [dict(zip(titles, cells + [""] * len(titles), strict=False)) for cells in rows[number + 1 :]]
            return Table(below, row, [" ".join(cells).strip() for cells in rows[:number]])
    return None


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> list[dict[str, str]] | None:
    """The rows of `find_table`; `None` without a header."""
    table = find_table(path, is_header)
    return table and table.rows


def write_table(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write every column that any row has. Text that a spreadsheet would take for a formula gets an apostrophe."""
    rows = list(rows)
    titles = list(dict.fromkeys(title for row in rows for title in row))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Unquoted, a semicolon in a name would start a new cell in some locales.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_as_text(cell) for cell in row] for row in [titles, *(map(r.get, titles) for r in rows)])


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
