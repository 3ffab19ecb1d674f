"""Carrying a volume between grids with parallel axes."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from monai_ext.fields.filters import filter_axes, interpolation_matrix
from monai_ext.geometry.grid import Grid


def along_axes(volume: Tensor, grid: Grid, target: Grid) -> Tensor:
    """Interpolate `(B, C, *grid.shape)` onto `target`, one axis at a time; the edge's value continues."""
    to_grid = target.index_map(grid)
    sources = np.abs(to_grid[:3, :3]).argmax(0).tolist()
    volume, matrices = volume.permute(0, 1, *(2 + source for source in sources)), []
    for axis, source in enumerate(sources):
        positions = to_grid[source, axis] * np.arange(target.shape[axis]) + to_grid[source, 3]
        # Only the slices that are read.
        first, last = np.clip([np.floor(positions.min()), np.ceil(positions.max())], 0, grid.shape[source] - 1)
        volume = volume.narrow(2 + axis, int(first), int(last - first) + 1)
        matrices.append(interpolation_matrix(volume.new_tensor(positions - first), volume.shape[2 + axis]))
    return filter_axes(volume, matrices)
