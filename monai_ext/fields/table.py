"""Trilinear sampling of many channels, several times faster than `grid_sample` on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ext.fields.device import constant
from monai_ext.fields.sampling import voxel_grid


class VoxelTable:
    """A `(B, C, I, J, K)` volume held as one row per voxel, so that interpolation is a weighted sum of eight rows.

    A channels-last volume is not copied. Every axis needs two voxels or more. `margin` voxels of zeros are added on
    each side, and count in all positions.
    """

    def __init__(self, volume: Tensor, margin: int = 0) -> None:
        if margin:
            volume = F.pad(volume.movedim(1, -1).contiguous(), [0, 0, *[margin] * 6]).movedim(-1, 1)
        batch, channels, *shape = volume.shape
        self.shape = shape
        self.rows = volume.float().movedim(1, -1).reshape(-1, channels).contiguous()
        self._last = constant(tuple(shape), volume.device)[:, None] - 1
        self._cell = self._row(voxel_grid((2, 2, 2), volume.device).flatten(2).int())[0]
        self._first_rows = torch.arange(batch, dtype=torch.int32, device=volume.device) * (len(self.rows) // batch)

    def __call__(self, positions: Tensor) -> Tensor:
        """Return `(B, ..., C)` at `(B, 3, ...)` voxel positions; differentiable in both. The edge's value continues."""
        corners, weights = self.corners(positions)
        values = F.embedding_bag(corners, self.rows, per_sample_weights=weights, mode="sum")
        return values.view(len(positions), *positions.shape[2:], -1)

    def windows(self, centers: Tensor, offsets: Tensor) -> Tensor:
        """Return `(K, B * N, C)` at `(B, 3, N)` voxel positions plus each of `(3, K)` whole-voxel offsets.

        A window's samples share their weights. Every window has to lie inside the volume.
        """
        corners, weights = self.corners(centers)
        shifted = (self._row(offsets[None].int()).view(-1, 1) + corners.view(1, -1)).view(-1, 8)
        repeated = weights.expand(offsets.shape[1], -1, -1).reshape(-1, 8)
        values = F.embedding_bag(shifted, self.rows, per_sample_weights=repeated, mode="sum")
        return values.view(offsets.shape[1], len(corners), -1)

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows around `(B, 3, ...)` voxel positions and their trilinear weights, both `(B * N, 8)`."""
        flat = positions.flatten(2).float().clamp(min=0).minimum(self._last)
        low = flat.detach().minimum(self._last - 1).int().clamp_(min=0)  # The clamp keeps NaN from indexing outside.
        fraction = (flat - low).transpose(0, 1).flatten(1)
        i, j, k = torch.stack([1 - fraction, fraction], dim=1)
        # A change of memory format is PyTorch's fastest transposed copy.
        products = ((i[:, None] * j)[:, :, None] * k).view(1, 8, 1, -1).contiguous(memory_format=torch.channels_last)
        weights = products[0, :, 0].t()
        return (self._row(low) + self._first_rows[:, None]).view(-1, 1) + self._cell, weights

    def _row(self, index: Tensor) -> Tensor:
        return (index[:, 0] * self.shape[1] + index[:, 1]) * self.shape[2] + index[:, 2]


def cat_channels_last(volumes: Sequence[Tensor]) -> Tensor:
    """Join `(B, C, I, J, K)` volumes along C, in the layout that a `VoxelTable` takes without copying."""
    return torch.cat([volume.movedim(1, -1) for volume in volumes], dim=-1).movedim(-1, 1)
