"""Files of points: CSV tables and 3D Slicer's markups. In memory, points are `(N, 3)` in LPS millimeters."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.data.grid import RAS_TO_LPS
from monai_ext.data.scan import Scan
from monai_ext.data.tables import DELIMITERS, read_rows, read_table, write_table
from monai_ext.errors import InputError

_MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_FLIP = RAS_TO_LPS[:3, :3]
_NAME_TITLES = ("label", "name", "id")


def read_points(path: str | Path, role: str | None = None) -> tuple[np.ndarray, list[str]]:
    """Return the points of a `.csv`, `.mrk.json` or `.fcsv` file, and their names.

    `role`, `"fixed"` or `"moving"`, chooses the columns of a table that holds both sets.
    """
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if file.suffix.lower() == ".json":
            points, names = _from_markups(json.loads(file.read_text("utf-8-sig")))
        else:
            points, names = _from_fcsv(file) if file.suffix.lower() == ".fcsv" else _from_table(file, role)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: not a readable table of points ({error})") from error
    return _checked(points, str(path)), names or [str(number + 1) for number in range(len(points))]


def write_points(path: Path, points: np.ndarray, names: Sequence[str]) -> None:
    """Write a `.csv` or a `.mrk.json` file that states its coordinate system. A NaN point has no position."""
    known = [point.tolist() if np.isfinite(point).all() else None for point in points]
    if path.name.lower().endswith(".csv"):
        titles = ("label", "x_lps", "y_lps", "z_lps")
        rows = ([name, *(point or [None] * 3)] for name, point in zip(names, known, strict=True))
        write_table(path, (dict(zip(titles, row, strict=True)) for row in rows))
    elif path.name.lower().endswith(".json"):
        marks = [
            {"label": name, **({"position": point} if point else {"positionStatus": "undefined"})}
            for name, point in zip(names, known, strict=True)
        ]
        markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": marks}
        path.write_text(json.dumps({"@schema": _MARKUPS_SCHEMA, "markups": [markup]}, indent=2) + "\n")
    else:
        raise InputError(f"{path.name}: the name must end in .csv or .mrk.json")


def read_landmarks(source: Any, scan: Scan, role: str) -> np.ndarray:
    """Return the points of a file or an array, checked to belong to `scan`; `role` is as for `read_points`."""
    is_file = isinstance(source, (str, os.PathLike))
    name = str(source) if is_file else f"{role} landmarks"
    points = read_points(source, role)[0] if is_file else _checked(np.array(source, dtype=float), name)
    voxels = apply_affine(np.linalg.inv(scan.grid.affine) @ RAS_TO_LPS, points)
    if ((voxels < -1) | (voxels > scan.grid.shape)).any(1).mean() > 0.5:
        raise InputError(f"{name}: most points lie outside {scan.name}; they must be in LPS millimeters")
    return points


def _checked(points: np.ndarray, name: str) -> np.ndarray:
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise InputError(f"{name}: expected rows of three numbers, x, y and z in LPS millimeters")
    return points


def _to_lps(points: Any, system: str) -> np.ndarray:
    if system not in ("LPS", "RAS"):
        raise ValueError(f"the coordinate system must be LPS or RAS, not {system}")
    return np.reshape(np.array(points, dtype=float), (-1, 3)) @ (_FLIP if system == "RAS" else np.eye(3))


def _from_markups(document: dict[str, Any]) -> tuple[np.ndarray, list[str]]:
    points, names = [], []
    for markup in document["markups"]:
        marks = markup["controlPoints"]
        if any(mark.get("positionStatus", "defined") != "defined" for mark in marks):
            raise ValueError("a point has not been placed")
        scale = {"mm": 1, "um": 1e-3}[markup.get("coordinateUnits", "mm")]
        points.append(scale * _to_lps([mark["position"] for mark in marks], markup.get("coordinateSystem", "LPS")))
        names += [str(mark.get("label", "")) for mark in marks]
    return np.concatenate(points), names


def _from_fcsv(path: Path) -> tuple[np.ndarray, list[str]]:
    rows = read_rows(path, ",")
    stated = [row[0].partition("=")[2].strip() for row in rows if re.match(r"#\s*CoordinateSystem", row[0])]
    system = {"0": "RAS", "1": "LPS"}.get(stated[0], stated[0]) if stated else "unstated"
    marks = [row for row in rows if not row[0].startswith("#")]
    return _to_lps([row[1:4] for row in marks], system), [row[11] if len(row) > 11 else row[0] for row in marks]


def _from_table(path: Path, role: str | None) -> tuple[np.ndarray, list[str]]:
    rows = read_table(path, lambda titles: _axis_titles(titles, role) is not None)
    if rows is None:
        return _from_bare_columns(path), []
    if not rows:
        raise ValueError("it has no rows")
    titles = _axis_titles(list(rows[0]), role) or []
    words = {word for title in titles for word in _words(title)}
    if words & {"voxel", "voxels", "vox", "index", "px", "cm", "m"} or {"ras", "lps"} <= words:
        raise ValueError("its columns must be in millimeters, all LPS or all RAS")
    if any(cell.lower() in ("total", "sum", "mean", "average") for cell in rows[-1].values()):
        raise ValueError("its last row is a summary, not a point")
    points = _numbers([[row[title] for title in titles] for row in rows])
    named_by = next((title for title in _NAME_TITLES if title in rows[0]), None)
    return _to_lps(points, "RAS" if words & {"ras", "r"} else "LPS"), [
        row[named_by] for row in rows
    ] if named_by else []


def _axis_titles(titles: list[str], role: str | None) -> list[str] | None:
    other = {"fixed": "moving", "moving": "fixed", None: None}[role]
    for axes in ("xyz", "lps", "ras"):
        found = [[title for title in titles if axis in _words(title) and other not in _words(title)] for axis in axes]
        if all(len(matches) == 1 for matches in found) and len({matches[0] for matches in found}) == 3:
            return [matches[0] for matches in found]
    return None


def _from_bare_columns(path: Path) -> np.ndarray:
    # The comma comes last, because beside another delimiter it is a decimal mark.
    for delimiter in reversed(DELIMITERS):
        rows = [[cell for cell in row if cell] for row in read_rows(path, delimiter)]
        while rows and len(rows[0]) == 1 and re.search("[a-z]{3}", rows[0][0], re.IGNORECASE):
            rows.pop(0)
        if rows and all(len(row) == 3 for row in rows):
            return _numbers(rows)
    raise ValueError("expected three bare columns, or a header that names one x, y and z column each")


def _words(title: str) -> set[str]:
    return set(re.findall("[a-z]+", title))


def _numbers(rows: list[list[str]]) -> np.ndarray:
    """A comma is a decimal mark, unless the table has decimal points too."""
    cells = [cell for row in rows for cell in row]
    mark = "." if any("." in cell for cell in cells) else ","
    for cell in cells:
        if not re.fullmatch(rf"[-+\u2212]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?", cell, re.ASCII):
            raise ValueError(f"{cell!r} is not a plain number with the decimal mark {mark!r}")
    return np.array([[cell.replace(mark, ".").replace("\u2212", "-") for cell in row] for row in rows], dtype=float)
