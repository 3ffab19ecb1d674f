"""A diffusion series' gradient directions, in FSL's `.bvec` file. They have to turn with their volumes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_ext.data.listing import scan_name
from monai_ext.errors import InputError
from monai_ext.geometry import Grid
from monai_ext.geometry.affines import nearest_rotation


def find_gradients(series: Path, count: int) -> np.ndarray | None:
    """Return `(3, count)` from the file with the series' name, if there is one."""
    if not series.is_file() or not (path := series.with_name(f"{scan_name(series)}.bvec")).is_file():
        return None
    try:
        table = np.loadtxt(path, ndmin=2)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a table of gradient directions ({error})") from error
    if table.shape not in ((3, count), (count, 3)):
        raise InputError(f"{path}: expected three rows of {count} numbers, one for each volume of {series.name}")
    return table if len(table) == 3 else table.T


def write_gradients(path: Path, gradients: np.ndarray, matrices: Sequence[np.ndarray], grid: Grid) -> None:
    """`matrices` go from the reference to each volume, in RAS millimeters."""
    axes = nearest_rotation(grid.affine)
    if np.linalg.det(axes) > 0:  # FSL's directions are along the voxel axes, made left-handed.
        axes = axes * [-1, 1, 1]
    turned = [axes.T @ nearest_rotation(one).T @ axes @ own for one, own in zip(matrices, gradients.T, strict=True)]
    np.savetxt(path, np.transpose(turned), "%.6f")
