"""Step 5: from displacements at points to a dense field."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.fields import resize, shrunk_shape, smooth
from monai_ext.fields.filters import resize_positions
from monai_ext.fields.table import VoxelTable


class KernelInterpolation(nn.Module):
    """A Gaussian-weighted mean of the nearby points' displacements; differentiable in them and in the positions.

    Far from every point the field fades to zero.

    Args:
        sigma: the kernel's width in voxels; about the distance between points.
        tail: the weight of a second kernel, four times as wide. It fills the gaps, so that `sigma` can be a third of
            the distance between points, and the field follows them closely wherever they crowd.
    """

    def __init__(self, sigma: float = 2.0, tail: float = 0.0) -> None:
        super().__init__()
        if sigma <= 0:
            raise ValueError(f"sigma must be positive, got {sigma}.")
        self.sigma = sigma
        self.tail = tail

    def forward(self, displacements: Tensor, positions: Tensor, shape: Sequence[int]) -> Tensor:
        """Return a `(B, 3, *shape)` field from `(B, 3, N)` displacements at `(B, 3, N)` positions, all in voxels."""
        lattice = shrunk_shape(shape, max(1, self.sigma / 2))
        scales = [coarse / fine for coarse, fine in zip(lattice, shape, strict=True)]
        table = VoxelTable(positions.new_zeros(len(positions), 4, *lattice))
        rows, weights = table.corners(resize_positions(positions, shape, lattice))
        values = torch.cat([displacements, torch.ones_like(displacements[:, :1])], dim=1).transpose(1, 2)
        shares = (weights[:, :, None] * values.reshape(-1, 1, 4)).flatten(0, 1)
        sums = table.rows.index_add(0, rows.flatten().long(), shares).view(-1, *lattice, 4).movedim(-1, 1)
        widths = [self.sigma * scale for scale in scales]
        near = smooth(sums, widths)
        sums = near + self.tail * smooth(sums, [4 * width for width in widths]) if self.tail else near
        return resize(sums[:, :3] / sums[:, 3:].clamp(min=1e-5), shape)
