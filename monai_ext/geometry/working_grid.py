"""Choosing the grid on which a pair is registered."""

from __future__ import annotations

import math

import numpy as np

from monai_ext.geometry.grid import Grid
from monai_ext.geometry.volume import Volume

_LEAST_SIDE = 60


class WorkingGrid:
    """An isotropic grid along the fixed scan's axes, over the region that both scans cover and a margin.

    Air around both bodies is left out. The grid is as fine as either scan's finest axis, unless that would
    take more than `max_voxels`.

    Args:
        max_voxels: bounds time and memory.
        margin: how far the grid reaches beyond the shared region where either scan goes on, as a share of its size.
        spacing: the voxel size in millimeters that a network was trained at, to use instead of the scans'.
        oversampling: the grid has at most this many voxels for one of a scan's, however thick its slices are.
    """

    def __init__(
        self,
        max_voxels: int = 1_000_000,
        margin: float = 0.1,
        spacing: float | None = None,
        oversampling: float = math.inf,
    ) -> None:
        if max_voxels < 64 or margin < 0:
            raise ValueError(f"max_voxels must be at least 64 and margin not negative, got {max_voxels} and {margin}.")
        self.max_voxels = max_voxels
        self.margin = margin
        self.spacing = spacing
        self.oversampling = oversampling

    def __call__(self, fixed: Volume, moving: Volume) -> Grid:
        """`moving` is the moving scan after pre-alignment."""
        axes = fixed.grid.canonical()
        lows, highs = np.stack([scan.grid.bounds_in(axes) for scan in (fixed, moving)], axis=1)
        body_lows, body_highs = np.stack([scan.foreground().bounds_in(axes) for scan in (fixed, moving)], axis=1)
        shared_size = np.maximum(highs.min(0) - lows.max(0), 1)
        # Features reach a few voxels, and so does the motion, however small the region is.
        finest = self.spacing or min(axes.spacing.min(), moving.grid.spacing.min())
        voxel = min(scan.grid.spacing.prod() for scan in (fixed, moving))
        finest = max(finest, np.cbrt(voxel / self.oversampling))
        side = max(np.cbrt(np.prod(shared_size * axes.spacing)), _LEAST_SIDE * finest)
        margin = self.margin * side / axes.spacing
        # Whole voxels, so that an isotropic fixed scan is used as it is.
        low = np.round(np.maximum(lows.max(0) - margin, body_lows.min(0)) + 0.5) - 0.5
        high = np.round(np.minimum(highs.min(0) + margin, body_highs.max(0)) + 0.5) - 0.5
        affordable = np.cbrt(np.prod(np.maximum(high - low, 1) * axes.spacing) / self.max_voxels)
        return axes.covering(low, high, max(affordable, finest))
