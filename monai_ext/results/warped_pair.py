"""A registered pair on one small grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from monai_ext.fields import map_vectors, resize, sample, shrunk_shape
from monai_ext.geometry import Grid, SpatialTransform, Volume, WorkingGrid
from monai_ext.networks import MINDFeatures

_VOXELS = 700_000


@dataclass(frozen=True, eq=False)
class WarpedPair:
    """What the similarity, the verdict, the uncertainty and the report are computed from.

    Attributes:
        fixed: on an isotropic grid over the fixed scan's body, with its axes nearest to right, anterior, superior.
        warped: the moving scan on that grid.
        moving: the moving scan where its header places it.
        field: `(1, 3, I, J, K)` on that grid, in its voxels, fixed to moving.
    """

    fixed: Volume
    warped: Volume
    moving: Volume
    field: Tensor

    @classmethod
    def through(cls, displacement: SpatialTransform, fixed: Volume, moving: Volume) -> WarpedPair:
        grid = WorkingGrid(_VOXELS)(fixed, fixed)
        field = sample(displacement.field, grid.positions_in(displacement.fixed_grid))
        field = map_vectors(field.new_tensor(displacement.fixed_grid.index_map(grid)), field).to(fixed.image.device)
        here = Volume(*fixed.resampled(grid), grid, fixed.organs)
        return cls(here, Volume(*moving.resampled(grid, field), grid), moving, field)

    @property
    def grid(self) -> Grid:
        return self.fixed.grid

    @cached_property
    def unwarped(self) -> Volume:
        """The moving scan on the grid, by the headers alone."""
        return Volume(*self.moving.resampled(self.grid), self.grid)

    def structure(self, downsample: float, box: tuple[slice, ...] = ()) -> tuple[Tensor, Tensor, Tensor]:
        """The fixed and the warped contrast-free features, and the `(1, 2, ...)` masks, on a coarser grid in a box."""
        parts = torch.cat([self.fixed.image, self.warped.image, self.fixed.mask, self.warped.mask], dim=1)[:, :, *box]
        parts = resize(parts, shrunk_shape(parts.shape[2:], downsample))
        features = MINDFeatures(noise=0.05)
        return features(parts[:, :1]), features(parts[:, 1:2]), parts[:, 2:]
