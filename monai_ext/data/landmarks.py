"""Pairing two scans' points."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io.points import read_named_points
from monai_ext.terminal import notify


def read_landmarks(sources: Sequence[Any], scans: Sequence[Scan]) -> tuple[np.ndarray, np.ndarray]:
    """Return the fixed and the moving `(N, 3)` points in LPS millimeters, row for row.

    Each source is a file, an array, or `Learn2RegPoints`. A pair of which one point has no position is left out.
    """
    (fixed, fixed_names), (moving, moving_names) = map(_read, sources, scans, ("fixed", "moving"))
    here, there = map(_title, sources, ("fixed", "moving"))
    both = f"{here} and {there}"
    if len(fixed) != len(moving):
        raise InputError(f"{here} has {len(fixed)} points but {there} has {len(moving)}")
    if fixed_names and moving_names:
        moving = moving[_order(fixed_names, moving_names, both)]
    is_placed = np.isfinite(fixed + moving).all(1)
    if not is_placed.any():
        raise InputError(f"{both}: no point has a position in both")
    if not is_placed.all():
        notify(
            f"{both}: {np.count_nonzero(~is_placed)} of {len(fixed)} points lack a position in one, and are left out."
        )
    return fixed[is_placed], moving[is_placed]


class Learn2RegPoints(NamedTuple):
    """A file whose bare columns are voxel indices."""

    path: str


def _read(source: Any, scan: Scan, role: str) -> tuple[np.ndarray, list[str] | None]:
    if isinstance(source, (str, os.PathLike, Learn2RegPoints)):
        stored = None if scan.slices else scan.grid  # A resampled scan no longer has its file's indices.
        points, names = read_named_points(_title(source, role), role, stored, isinstance(source, Learn2RegPoints))
    else:
        points, names = np.array(source, dtype=float), None
        if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).any():
            raise InputError(f"{role} landmarks: expected rows of three numbers, x, y and z in LPS millimeters")
    voxels = apply_affine(np.linalg.inv(scan.grid.affine) @ RAS_TO_LPS, points[np.isfinite(points).all(1)])
    if ((voxels < -1) | (voxels > scan.grid.shape)).any(1).mean() > 0.5:
        raise InputError(
            f"{_title(source, role)}: most points lie outside {scan.name}; they must be in LPS millimeters"
        )
    return points, names


def _title(source: Any, role: str) -> str:
    if isinstance(source, Learn2RegPoints):
        return source.path
    return str(source) if isinstance(source, (str, os.PathLike)) else f"{role} landmarks"


def _order(fixed: list[str], moving: list[str], both: str) -> list[int]:
    """For each fixed point, the row of its moving one: by name if the names are the same, and otherwise by row."""
    fixed, moving = ([name.casefold().lstrip("'") for name in names] for names in (fixed, moving))
    if len(set(fixed)) == len(fixed) and set(fixed) == set(moving):
        rows = {name: row for row, name in enumerate(moving)}
        return [rows[name] for name in fixed]
    shared = set(fixed) & set(moving) - {""}
    for here, there in zip(fixed, moving, strict=True):
        if here != there and {here, there} & shared:
            raise InputError(
                f"{both}: they share some names, yet {here!r} is in the row of {there!r}; name the points alike"
            )
    # 3D Slicer names points after their list, as F-1 and G-1.
    here_numbers, there_numbers = ([re.findall(r"\d+$", name) for name in names] for names in (fixed, moving))
    if here_numbers != there_numbers and sorted(here_numbers) == sorted(there_numbers):
        raise InputError(f"{both}: their points are numbered in different orders; name the points alike")
    return list(range(len(fixed)))
