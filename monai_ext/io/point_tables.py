"""CSV tables of points."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path

import numpy as np

from monai_ext.io.point_frames import Frame, is_statement, is_subject, words
from monai_ext.io.tables import DELIMITERS, find_table, read_rows

_NAME_WORDS = ("label", "name", "landmark", "point", "fiducial", "id")
_FREE_TEXT = ("description", "desc", "comment", "comments", "note", "notes")
_PLACED = {"1": True, "true": True, "defined": True, "0": False, "false": False, "undefined": False}


def read_point_table(
    path: Path, role: str | None, from_bare: Callable[[np.ndarray], np.ndarray] | None = None
) -> tuple[np.ndarray, list[str] | None]:
    """Return `(N, 3)` LPS millimeters, NaN for a point without a position, and any names.

    `from_bare` converts the numbers of a table that has no header and states nothing.

    Raises:
        ValueError: with the cause, if anything that the table states cannot be followed.
    """
    table = find_table(path, lambda titles: _axis_titles(titles, role) is not None)
    if table is None:
        numbers, frame = _bare_columns(path)
        return from_bare(numbers) if from_bare and frame == Frame() else frame.to_lps(numbers), None
    rows, frame = table.rows, Frame()
    if not rows:
        raise ValueError("it has no rows")
    if any(cell.lower() in ("total", "sum", "mean", "average") for cell in rows[-1].values()):
        raise ValueError("its last row is a summary, not a point")
    written = dict(zip(rows[0], table.header, strict=True))
    axes = _axis_titles(list(written), role) or []
    others = [title for title in written if title not in axes and _other_role(role) not in words(title)]
    remarks = [" ".join(row.values()).strip() for row in rows if not any(row[title] for title in axes)]
    rows = [row for row in rows if any(row[title] for title in axes) or not _is_remark(" ".join(row.values()).strip())]
    for line in (*table.above, *remarks):
        frame = frame.remarking(line)
    for title in axes:
        frame = frame.stating(written[title])
    if "x" not in words(axes[0]):
        frame = frame.stating("ras" if "r" in words(axes[0]) else "lps")
    for title in others:
        frame = frame.stating(written[title]) if is_statement(written[title]) else frame

    named_by, points = _name_title(rows, others), read_numbers([[row[title] for title in axes] for row in rows])
    stating = [title for title in others if title != named_by and title not in _FREE_TEXT]
    for place, row in enumerate(rows):
        if not _is_placed(row):
            points[place] = np.nan
        elif np.isfinite(points[place]).all():
            points[place] = _frame_of(row, {title: written[title] for title in stating}, frame).to_lps(points[place])
    return points, [row[named_by] for row in rows] if named_by else None


def read_numbers(rows: list[list[str]]) -> np.ndarray:
    """A comma is a decimal mark, unless the table has decimal points too. A row without any number is NaN."""
    cells = [cell for row in rows if any(row) for cell in row]
    mark = "." if any("." in cell for cell in cells) else ","
    for cell in cells:
        if not re.fullmatch(rf"[-+\u2212]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?", cell, re.ASCII):
            raise ValueError(f"{cell!r} is not a plain number with the decimal mark {mark!r}")
    return np.array([[cell.replace(mark, ".").replace("\u2212", "-") or "nan" for cell in row] for row in rows], float)


def _is_remark(line: str) -> bool:
    """As opposed to the name of a point that has no position."""
    return line.startswith(("#", "`")) or Frame().remarking(line) != Frame()


def _frame_of(row: dict[str, str], titles: dict[str, str], frame: Frame) -> Frame:
    for title in sorted(titles, key=lambda title: not is_subject(titles[title])):
        if is_subject(titles[title]):
            frame = frame.answering(row[title] or f"{titles[title]}:")
        elif (
            is_statement(row[title])
            and frame.stating(row[title]).to_lps(np.ones(3)).tolist() != frame.to_lps(np.ones(3)).tolist()
        ):
            raise ValueError(
                f"column {title} says {row[title]!r}; if that is about the points, title it unit or system"
            )
    return frame


def _is_placed(row: dict[str, str]) -> bool:
    """3D Slicer gives a point that has not been placed the position 0, 0, 0."""
    for title in row.keys() & {"defined", "placed", "position_status", "positionstatus"}:
        if row[title].lower() not in _PLACED:
            raise ValueError(f"column {title} must say 1 or 0, not {row[title]!r}")
        return _PLACED[row[title].lower()]
    return True


def _name_title(rows: list[dict[str, str]], titles: list[str]) -> str | None:
    """A column that is titled as names are, or else one of text that differs in every row."""
    titles = [title for title in titles if not is_subject(title) and title not in _FREE_TEXT]
    distinct = [title for title in titles if len({row[title] for row in rows}) == len(rows)]
    exact = [word for word in _NAME_WORDS if word in titles]
    by_word = [title for title in titles if words(title) and words(title) <= {*_NAME_WORDS, "no", "number"}]
    texts = [title for title in distinct if all(words(row[title]) and not is_statement(row[title]) for row in rows)]
    return next(iter([title for title in exact + by_word if title in distinct] + exact + texts), None)


def _other_role(role: str | None) -> str | None:
    return {"fixed": "moving", "moving": "fixed", None: None}[role]


def _axis_titles(titles: list[str], role: str | None) -> list[str] | None:
    for axes in ("xyz", "lps", "ras"):
        found = [[one for one in titles if axis in words(one) and _other_role(role) not in words(one)] for axis in axes]
        if all(len(matches) == 1 for matches in found) and len({matches[0] for matches in found}) == 3:
            return [matches[0] for matches in found]
    return None


def _bare_columns(path: Path) -> tuple[np.ndarray, Frame]:
    # The comma comes last, because beside another delimiter it is a decimal mark.
    for delimiter in reversed(DELIMITERS):
        rows, above = read_rows(path, delimiter), []
        while rows and (rows[0][0].startswith("#") or (not any(rows[0][1:]) and re.search("[a-zA-Z]{2}", rows[0][0]))):
            above.append(" ".join(rows.pop(0)).strip())
        if has_index := rows[:1] == [["", "0", "1", "2"]]:
            rows = [row[1:] for row in rows[1:]]
        rows = [[cell for cell in row if cell] for row in rows]
        if rows and all(len(row) == 3 for row in rows):
            return read_numbers(rows if has_index else _without_pandas_header(rows)), reduce(
                Frame.remarking, above, Frame()
            )
    raise ValueError("expected three bare columns, or a header that names one x, y and z column each")


def _without_pandas_header(rows: list[list[str]]) -> list[list[str]]:
    """pandas titles its columns 0, 1 and 2, and writes every fraction with a decimal mark."""
    if rows[0] != ["0", "1", "2"]:
        return rows
    if len(rows) == 1 or not all(re.search("[.,eE]", cell) for row in rows[1:] for cell in row):
        raise ValueError("its first row, 0,1,2, may be a point or pandas' header; begin it with the header x,y,z")
    return rows[1:]
