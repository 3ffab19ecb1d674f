"""Bending energy."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class BendingEnergyLoss(nn.Module):
    """The squared second derivatives of a field, summed over the nine axis pairs and averaged over the rest.

    Unlike MONAI's loss of this name, it knows the voxel size and sees a field that alternates from voxel to voxel.

    Args:
        spacing: the voxel size. With millimeters, the energy is that of the physical field, in 1/mm^2.
    """

    def __init__(self, spacing: Sequence[float] = (1.0, 1.0, 1.0)) -> None:
        super().__init__()
        if len(spacing) != 3 or min(spacing) <= 0:
            raise ValueError(f"spacing must be three positive numbers, got {spacing}.")
        self.spacing = tuple(spacing)

    def forward(self, field: Tensor) -> Tensor:
        """Return the energy of a `(B, 3, I, J, K)` field in voxels; any affine field has none."""
        if field.ndim != 5 or field.shape[1] != 3 or min(field.shape[2:]) < 3:
            raise ValueError(
                f"field must be (B, 3, I, J, K) with three voxels or more an axis, got {tuple(field.shape)}."
            )
        field = field.to(torch.promote_types(field.dtype, torch.float32))
        physical = torch.stack([field[:, axis] * size for axis, size in enumerate(self.spacing)], dim=1)
        energy = field.new_zeros(())
        for first in range(3):
            slope = physical.diff(dim=2 + first)
            for second in range(first, 3):
                weight = (1 if first == second else 2) / (self.spacing[first] * self.spacing[second]) ** 2
                energy = energy + weight * slope.diff(dim=2 + second).square().mean()
        return energy
