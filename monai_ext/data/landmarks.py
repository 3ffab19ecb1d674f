"""Reading landmark tables."""

from __future__ import annotations

import csv
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.data.grid import RAS_TO_LPS
from monai_ext.data.scan import Scan
from monai_ext.errors import InputError


def read_landmarks(source: Any, scan: Scan, role: str) -> np.ndarray:
    """Return `(N, 3)` points in LPS millimeters.

    Args:
        source: an array of LPS millimeters, or a CSV file: three bare columns, or a header that names x, y and z.
        scan: the image that the points belong to.
        role: `"fixed"` or `"moving"`; it chooses the columns of a table that holds both sets.
    """
    is_file = isinstance(source, (str, os.PathLike))
    name = str(source) if is_file else f"{role} landmarks"
    try:
        points = _parse(Path(source).read_text("utf-8-sig"), role) if is_file else np.array(source, dtype=float)
    except (OSError, ValueError, IndexError, csv.Error) as error:
        raise InputError(f"{name}: not a readable table of points ({error})") from error
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise InputError(f"{name}: expected rows of three numbers, x, y and z in LPS millimeters")
    voxels = apply_affine(np.linalg.inv(scan.grid.affine) @ RAS_TO_LPS, points)
    if ((voxels < -1) | (voxels > scan.grid.shape)).any(1).mean() > 0.5:
        raise InputError(f"{name}: most points lie outside {scan.name}; they must be in LPS millimeters")
    return points


def _parse(text: str, role: str) -> np.ndarray:
    rows = [row for row in csv.reader(text.splitlines()) if any(cell.strip() for cell in row)]
    if not rows or not re.search("[xyz]", "".join(rows[0]).lower()):
        return np.array(rows, dtype=float)
    titles = [set(re.findall("[a-z]+", title.lower())) for title in rows[0]]
    other_role = "moving" if role == "fixed" else "fixed"
    columns: list[int] = []
    for axis in "xyz":
        matches = [index for index, words in enumerate(titles) if axis in words and other_role not in words]
        if len(matches) != 1 or matches[0] in columns:
            raise ValueError(f"the header must name one {axis} column, between commas")
        columns.extend(matches)
    if any(len(row) != len(titles) for row in rows[1:]):
        raise ValueError("every row must have as many cells as the header")
    points = np.array([[row[column] for column in columns] for row in rows[1:]], dtype=float).reshape(-1, 3)
    return points @ RAS_TO_LPS[:3, :3] if "ras" in titles[columns[0]] else points
