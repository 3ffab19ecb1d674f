"""A coarse description of a scan that can be looked at from any pose without being computed again."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import is_inside, smooth
from monai_ext.fields.device import constant, upload
from monai_ext.fields.table import VoxelTable
from monai_ext.geometry import Grid, Volume
from monai_ext.geometry.affines import nearest_rotation
from monai_ext.networks import GradientFeatures

SIGNED, UNSIGNED = slice(0, 3), slice(3, 9)
"""The direction of each edge, which flips with the contrast; and its products with itself, which do not."""
_FIRST, _SECOND = np.array([0, 1, 2, 0, 0, 1]), np.array([0, 1, 2, 1, 2, 2])
_NORMS = np.where(_FIRST == _SECOND, 1, np.sqrt(2))
_STEPS_PER_OCTAVE = 3


class Sketch:
    """The directions of a volume's edges. They turn with the volume, and say nothing of its brightness.

    Args:
        volume: the scan.
        without_fill: take its fill as unscanned.
    """

    def __init__(self, volume: Volume, without_fill: bool = False, body: Grid | None = None) -> None:
        self.volume = volume
        self.without_fill = without_fill
        self.body = body or volume.foreground()
        self._tables: dict[int, tuple[VoxelTable, Grid]] = {}

    @cached_property
    def unfilled(self) -> Sketch:
        return self if self.volume.fill is None else Sketch(self.volume, True, self.body)

    def grid(self, spacing: float) -> Grid:
        """An isotropic grid over the body."""
        axes = self.body.canonical()
        return axes.covering(*self.body.bounds_in(axes), spacing)

    def seen(self, grid: Grid, field: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `(1, 9, *grid.shape)` features, along the axes of `grid`, and their `(1, 1, ...)` mask.

        With a `(1, 3, *grid.shape)` field in voxels of `grid`, they are read at `x + field(x)`.
        """
        table, own = self._table(grid)
        positions = grid.positions_in(own, self.volume.image.device, field)
        rows = table(positions) @ upload(_channel_turn(grid.index_map(own)[:3, :3]), positions.device)
        features, mask = rows.movedim(-1, 1).split([9, 1], dim=1)
        return features, mask * is_inside(positions, own.shape)

    def _table(self, wanted: Grid) -> tuple[VoxelTable, Grid]:
        step = round(np.log2(abs(np.linalg.det(wanted.affine))) / 3 * _STEPS_PER_OCTAVE)
        if step not in self._tables:
            grid = self.grid(2 ** (step / _STEPS_PER_OCTAVE) / 2)
            if np.prod(grid.shape) > 100 * np.prod(wanted.shape):  # As for a small mask: only that part is described.
                low, high = wanted.bounds_in(grid)
                part = grid.box(np.floor(low) - 6, np.ceil(high) + 6)
                return VoxelTable(self._describe(part)), part
            self._tables[step] = VoxelTable(self._describe(grid)), grid
        return self._tables[step]

    def _describe(self, grid: Grid) -> Tensor:
        volume = Volume(*self.volume.resampled(grid), grid)
        if self.without_fill and self.volume.fill is not None:
            fill = replace(self.volume, image=self.volume.fill).resampled(grid)[0]
            volume = replace(volume, fill=fill / 4).without_fill()
        mask, edges = volume.mask, GradientFeatures()(volume.image)
        products = edges[:, _FIRST] * edges[:, _SECOND] * constant(tuple(2 * _NORMS), edges.device).view(-1, 1, 1, 1)
        features = smooth(torch.cat([edges, products], dim=1) * mask, 0.8) / (smooth(mask, 0.8) + 1e-3)
        # All bodies share their broad shapes, so only detail counts.
        features[:, UNSIGNED] -= smooth(features[:, UNSIGNED] * mask, 6.0) / (smooth(mask, 6.0) + 1e-3)
        return torch.cat([features, mask], dim=1)


def _channel_turn(linear: np.ndarray) -> np.ndarray:
    """Return `(10, 10)`: takes a row of features and mask to the axes whose steps are the columns of `linear`."""
    turn, matrix = nearest_rotation(linear), np.eye(10)
    straight = turn[np.ix_(_FIRST, _FIRST)] * turn[np.ix_(_SECOND, _SECOND)]
    crossed = turn[np.ix_(_FIRST, _SECOND)] * turn[np.ix_(_SECOND, _FIRST)]
    matrix[SIGNED, SIGNED], matrix[UNSIGNED, UNSIGNED] = turn, (straight + crossed) / 2 * np.outer(_NORMS, _NORMS)
    return matrix
