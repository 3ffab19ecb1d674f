"""Files of points. In memory, points are `(N, 3)` in LPS millimeters, and NaN where one has no position."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid
from monai_ext.io.markups import read_fcsv, read_markups, write_markups
from monai_ext.io.point_tables import read_point_table
from monai_ext.io.tables import write_table
from monai_ext.io.writing import staged


def read_points(path: str | Path, role: str | None = None) -> tuple[np.ndarray, list[str]]:
    """Return the points of a `.csv`, `.mrk.json` or `.fcsv` file, and their names; without any, their numbers.

    `role`, `"fixed"` or `"moving"`, chooses the columns of a table that holds both sets.
    """
    points, names = read_named_points(path, role)
    return points, names or [str(number + 1) for number in range(len(points))]


def read_named_points(
    path: str | Path, role: str | None = None, image: Grid | None = None, indices: bool = False
) -> tuple[np.ndarray, list[str] | None]:
    """As `read_points`, with `None` for a file that gives no names.

    Three bare columns in Learn2Reg's folders, or with `indices` anywhere, are voxel indices of `image`.
    """
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{path}: no such file")
    indices = indices or bool(re.fullmatch("(landmarks|keypoints)T[rs]", file.absolute().parent.name))
    names: list[str] | None
    try:
        if file.suffix.lower() in (".json", ".fcsv"):
            points, names = read_markups(file) if file.suffix.lower() == ".json" else read_fcsv(file)
        else:
            points, names = read_point_table(file, role, partial(_from_indices, image) if indices else None)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a readable table of points ({error})") from error
    if not np.isfinite(points).any() or np.isinf(points).any():
        raise InputError(f"{path}: it has no point with a position, or one that is not finite")
    return points, names


def write_points(path: str | Path, points: np.ndarray, names: Sequence[str]) -> None:
    """Write a `.csv` or a `.mrk.json` file that states its coordinate system."""
    known = [point.tolist() if np.isfinite(point).all() else None for point in np.asarray(points, float)]
    with staged(path) as scratch:
        if scratch.suffix.lower() == ".csv":
            rows = ([name, *(point or [None] * 3)] for name, point in zip(names, known, strict=True))
            write_table(scratch, (dict(zip(("label", "x_lps", "y_lps", "z_lps"), row, strict=True)) for row in rows))
        elif scratch.suffix.lower() == ".json":
            write_markups(scratch, known, names)
        else:
            raise InputError(f"{scratch.name}: the name must end in .csv or .mrk.json")


def _from_indices(image: Grid | None, indices: np.ndarray) -> np.ndarray:
    if image is None:
        raise ValueError(
            "in Learn2Reg's layout it holds voxel indices, which are read only together with their image, "
            "and not if that is tilted or uneven"
        )
    return np.asarray(apply_affine(RAS_TO_LPS @ image.affine, indices))
