"""The difference between two feature maps, and the direction in which moving each voxel reduces it."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.device import chunk_elements, full_precision
from monai_ext.fields.filters import smooth
from monai_ext.fields.sampling import is_inside, sample
from monai_ext.fields.table import VoxelTable


class FeatureMismatch:
    """Half the squared distance between fixed features and moving features read at given positions.

    The gradient comes from finite differences of the warped features. That needs no backward pass, and is the gradient
    for a small step that is composed with the current transformation.

    Args:
        fixed: `(B, C, I, J, K)` features.
        moving: `(B, C, ...)` features, on any grid.
        fixed_mask: `(B, 1, I, J, K)` in [0, 1].
        moving_mask: `(B, 1, ...)` in [0, 1].
    """

    def __init__(self, fixed: Tensor, moving: Tensor, fixed_mask: Tensor, moving_mask: Tensor) -> None:
        self.fixed = fixed.movedim(1, -1).contiguous()
        self.moving = VoxelTable(moving)
        self.fixed_mask = fixed_mask
        self.moving_mask = moving_mask
        self._scratch: Tensor | None = None
        self._unmoved = self.fixed, fixed_mask

    def move_fixed(self, positions: Tensor) -> None:
        """From now on, read the fixed features and their mask at `(B, 3, I, J, K)` positions in their own voxels."""
        rows, mask = self._unmoved
        table, slab = (
            VoxelTable(rows.movedim(-1, 1)),
            max(1, chunk_elements(rows.device) // (4 * positions[:, 0, 0].numel())),
        )
        self.fixed = torch.empty_like(rows) if self.fixed is rows else self.fixed
        for start in range(0, positions.shape[2], slab):
            self.fixed[:, start : start + slab] = table(positions[:, :, start : start + slab])
        self.fixed_mask = sample(mask, positions) * is_inside(positions, mask.shape[2:])

    def overlap(self, positions: Tensor) -> Tensor:
        """Return `(B, 1, I, J, K)`: where both images hold data, for `(B, 3, I, J, K)` positions in moving voxels."""
        return self.fixed_mask * sample(self.moving_mask, positions) * is_inside(positions, self.moving.shape)

    @torch.no_grad()
    def __call__(self, positions: Tensor, symmetry: float = 0.5) -> tuple[Tensor, Tensor]:
        """Return the squared distance `(B, 1, I, J, K)` and the gradient `(B, 3, I, J, K)`, per fixed voxel of step.

        `positions` are `(B, 3, I, J, K)` in moving voxels. `symmetry` is the fixed features' share in the slopes.
        """
        distance, gradient = torch.empty_like(positions[:, :1]), torch.zeros_like(positions)
        length = positions.shape[2]
        thickness = max(14, chunk_elements(positions.device) * length // self.fixed.numel())
        if self._scratch is None:  # Fresh memory for each slab would cost more than the arithmetic.
            self._scratch = self.fixed.new_empty(2, self.fixed[:, : thickness + 2].numel())
        for start in range(0, length, thickness):
            # One more slice on each side gives the differences across the slab's faces.
            span = slice(max(start - 1, 0), min(start + thickness + 1, length))
            warped = self.moving(positions[:, :, span])
            residual = _difference(warped, self.fixed[:, span], self._scratch[0])
            if symmetry:
                warped.sub_(residual, alpha=symmetry)
            for axis in range(3):
                dim, inner = 1 + axis, warped.shape[1 + axis] - 2
                slope = _difference(warped.narrow(dim, 2, inner), warped.narrow(dim, 0, inner), self._scratch[1])
                along = _channel_sum(slope.mul_(residual.narrow(dim, 1, inner)))
                gradient[:, axis, span].narrow(dim, 1, inner).copy_(along)
            distance[:, 0, span] = _channel_sum(residual.square_())
        return distance, gradient.mul_(0.5)


def _difference(first: Tensor, second: Tensor, scratch: Tensor) -> Tensor:
    return torch.sub(first, second, out=scratch[: first.numel()].view(first.shape))


def _channel_sum(rows: Tensor) -> Tensor:
    """Twice as fast as `sum(-1)` over a few channels."""
    with full_precision(rows):
        return rows @ rows.new_ones(rows.shape[-1])


def usual_distance(distance: Tensor, overlap: Tensor) -> Tensor:
    """Return `(B, 1, 1, 1, 1)`: the mean of `(B, 1, I, J, K)` distances over the overlap; never quite 0."""
    return masked_mean(distance, overlap) + 1e-3


def robust_weights(distance: Tensor, overlap: Tensor, usual: Tensor, power: Tensor | None = None) -> Tensor:
    """Return `(B, 1, I, J, K)` weights, about `1 / usual`, that discount regions which match worse than usual.

    With a `power` above 1, of the same shape, they discount those more steeply.
    """
    share = 2 * usual / (smooth(distance, 1.0) + usual)
    return overlap / usual * (share if power is None else share * share.clamp(max=1) ** (power - 1))
