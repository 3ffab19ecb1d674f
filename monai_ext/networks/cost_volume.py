"""Step 3: the cost of each candidate displacement of each driving point."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.fields import clamp_inside, voxel_grid
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.device import chunk_elements
from monai_ext.fields.patch_search import correlate
from monai_ext.fields.table import VoxelTable


class CostVolume(nn.Module):
    """Squared feature distance between the patch at each point and the moving patch at each candidate displacement.

    Costs are in units of the pair's typical mismatch, and 0 is the mean over the search. A voxel outside either mask or
    the volume costs 0 too, so it neither attracts nor repels. Points are processed in chunks of bounded memory.

    Args:
        radius: candidates reach this many steps each way along each axis.
        step: voxels between candidates, and between the samples of a patch.
        patch_size: samples along each axis of a patch; odd.
    """

    displacements: Tensor
    """`(3, K)`: the candidates, in voxels."""

    def __init__(self, radius: int = 3, step: int = 1, patch_size: int = 3) -> None:
        super().__init__()
        if radius < 1 or step < 1 or patch_size % 2 == 0:
            raise ValueError(
                f"radius and step must be positive and patch_size odd, got {radius}, {step}, {patch_size}."
            )
        self.step = step
        self.patch_size = patch_size
        self.window_size = 2 * radius + patch_size
        self.register_buffer("displacements", self._cube(2 * radius + 1), persistent=False)

    def forward(self, fixed: Tensor, moving: Tensor, positions: Tensor, masks: Tensor | None = None) -> Tensor:
        """Return `(B, N, K)` costs.

        Args:
            fixed: `(B, C, I, J, K)` features.
            moving: the same, on the same grid.
            positions: `(B, 3, N)`, in voxels; moved to the edge if outside the volume.
            masks: `(B, 2, I, J, K)` in [0, 1], fixed and moving.
        """
        fixed, moving = fixed.float(), moving.float()
        fixed_mask, moving_mask = (torch.ones_like(fixed[:, :2]) if masks is None else masks).split(1, dim=1)
        typical = _typical_mismatch(fixed, moving, fixed_mask * moving_mask)
        mean = _mean_mismatch(
            fixed, moving, fixed_mask, moving_mask, (self.window_size - self.patch_size) * self.step / 2
        )
        # |f - m|^2 - mean is a dot product of these extended features, so the search is a convolution.
        fixed_terms = [-2 * fixed, fixed.square().sum(1, keepdim=True) - mean, torch.ones_like(fixed_mask)]
        moving_terms = [moving, torch.ones_like(moving_mask), moving.square().sum(1, keepdim=True)]
        near, far = (size // 2 * self.step + 1 for size in (self.patch_size, self.window_size))
        patches = VoxelTable(torch.cat(fixed_terms, dim=1) * (fixed_mask / typical), margin=near)
        windows = VoxelTable(torch.cat(moving_terms, dim=1) * moving_mask, margin=far)

        centers = clamp_inside(positions, fixed.shape[2:])
        in_patch, in_window = (self._cube(size, fixed.device) for size in (self.patch_size, self.window_size))
        per_point = len(fixed) * self.window_size**3 * windows.rows.shape[1]
        # The backward pass of each chunk fills a gradient as large as the whole table.
        budget = chunk_elements(fixed.device) * (8 if windows.rows.requires_grad else 1)
        costs = []
        for part in centers.split(max(1, budget // per_point), dim=2):
            sums = correlate(patches.windows(part + near, in_patch), windows.windows(part + far, in_window))
            costs.append(sums.unflatten(0, (len(part), -1)))
        return torch.cat(costs, dim=1) / self.patch_size**3

    def _cube(self, size: int, device: torch.device | None = None) -> Tensor:
        return (voxel_grid((size,) * 3, device).flatten(2)[0] - size // 2) * self.step


def _typical_mismatch(fixed: Tensor, moving: Tensor, overlap: Tensor) -> Tensor:
    """The mean squared distance as the pair lies, but at least a fifth of what unrelated voxels would give."""
    unrelated = 2 * masked_mean((fixed - masked_mean(fixed, overlap)).square().sum(1, keepdim=True), overlap)
    return masked_mean((fixed - moving).square().sum(1, keepdim=True), overlap).maximum(0.2 * unrelated) + 1e-8


def _mean_mismatch(fixed: Tensor, moving: Tensor, fixed_mask: Tensor, moving_mask: Tensor, reach: float) -> Tensor:
    """The mean squared distance over a search of this `reach` in voxels, from four shifts of its usual length."""
    shifts, sums, counts = [min(max(1, round(reach / 3**0.5)), size - 1) for size in fixed.shape[2:]], [], []
    for signs in ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)):
        here, there = (
            [
                slice(shift, None, 2) if side * sign < 0 else slice(0, -shift, 2)
                for shift, sign in zip(shifts, signs, strict=True)
            ]
            for side in (1, -1)
        )
        overlap = fixed_mask[..., *here] * moving_mask[..., *there]
        sums.append(((fixed[..., *here] - moving[..., *there]).square() * overlap).sum((1, 2, 3, 4), keepdim=True))
        counts.append(overlap.sum((1, 2, 3, 4), keepdim=True))
    return torch.stack(sums).sum(0) / (torch.stack(counts).sum(0) + 1e-8)
