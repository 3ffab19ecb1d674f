"""Fitting an affine transform between two feature maps."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields.device import full_precision
from monai_ext.fields.mismatch import FeatureMismatch, robust_weights, usual_distance
from monai_ext.fields.sampling import affine_positions, voxel_grid

_MOMENTUM = 0.5
"""Gauss-Newton steps fall short when the images differ as much as two subjects do."""


@torch.no_grad()
def fit_affine(
    fixed: Tensor, moving: Tensor, fixed_mask: Tensor, moving_mask: Tensor, stiffness: float, iterations: int = 10
) -> Tensor:
    """Return the 4x4 matrix from fixed to moving voxel indices, by damped Gauss-Newton steps from the identity.

    Args:
        fixed: `(1, C, I, J, K)` features on an isotropic grid.
        moving: the same, on that grid, within a few voxels of their place.
        fixed_mask: `(1, 1, I, J, K)` in [0, 1].
        moving_mask: the same.
        stiffness: the weight of the squared strain against the mean relative mismatch.
        iterations: how many steps are taken.
    """
    shape, device = fixed.shape[2:], fixed.device
    mismatch = FeatureMismatch(fixed, moving, fixed_mask, moving_mask)
    identity = torch.eye(4, device=device)
    centering = identity.clone()
    for axis, size in enumerate(shape):
        centering[axis, 3] = -(size - 1) / 2
    with full_precision(fixed):
        points = centering @ torch.cat([voxel_grid(shape, device), torch.ones_like(fixed_mask)], dim=1)[0].flatten(1)
        moments = (points[:, None] * points).flatten(0, 1)
        slopes = torch.stack(torch.gradient(fixed[0], dim=(1, 2, 3))).flatten(2)
        structure = (slopes[:, None] * slopes).sum(2).flatten(0, 1)
        strain = stiffness * _strain_projector(device)
        damping = torch.diag(1e-4 * points.square().mean(1).repeat(3))

        matrix, step = identity, torch.zeros(12, device=device)
        for _ in range(iterations):
            positions = affine_positions(matrix, shape)
            overlap = mismatch.overlap(positions)
            distance, gradient = mismatch(positions)
            weights = robust_weights(distance, overlap, usual_distance(distance, overlap)).flatten()
            weights /= overlap.sum().clamp(min=1)
            slope = ((gradient[0].flatten(1) * weights) @ points.t()).flatten()
            hessian = ((structure * weights) @ moments.t()).view(3, 3, 4, 4).transpose(1, 2).reshape(12, 12)
            stretch = torch.cat([(matrix[:3, :3].t() @ matrix[:3, :3] - identity[:3, :3]) / 2, identity[:3, 3:]], 1)
            newton = torch.linalg.solve_ex(hessian + strain + damping, slope + strain @ stretch.flatten()).result
            step = _MOMENTUM * step - newton
            matrix = matrix + matrix[:, :3] @ step.view(3, 4) @ centering
    return matrix


def _strain_projector(device: torch.device) -> Tensor:
    """Return `(12, 12)`: takes a flattened `(3, 4)` step to the symmetric part of its linear block."""
    linear = torch.eye(12, device=device).view(12, 3, 4)[:, :, :3]
    return torch.nn.functional.pad((linear + linear.transpose(1, 2)) / 2, (0, 1)).flatten(1)
