"""Step 2, handcrafted: points spread over the body."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from monai_ext.fields import shrunk_shape, smooth, voxel_grid
from monai_ext.networks.points import DrivingPoints, farthest_points

_CANDIDATES_PER_POINT = 12


class SpreadPoints(nn.Module):
    """As many points as a grid of this `spacing` in voxels has, spread by the fixed image's `structure_density`."""

    def __init__(self, spacing: float = 8.0, neighbors: int = 15) -> None:
        super().__init__()
        self.spacing = spacing
        self.neighbors = neighbors

    @torch.no_grad()
    def forward(self, pair: Tensor, fixed_features: Tensor, moving_features: Tensor) -> DrivingPoints:
        """Only the fixed image of the `(B, 2, I, J, K)` pair is used."""
        count = math.prod(shrunk_shape(pair.shape[2:], self.spacing))
        stride = max(1, int(self.spacing / _CANDIDATES_PER_POINT ** (1 / 3) + 0.5))
        each = slice(stride // 2, None, stride)
        lattice = (..., each, each, each)
        density, order = structure_density(pair[:, :1], self.spacing / 2)[lattice].flatten(1).sort(descending=True)
        candidates = voxel_grid(pair.shape[2:], pair.device)[lattice].flatten(2).take_along_dim(order[:, None], dim=2)
        positions = farthest_points(candidates, density ** (2 / 3), count)
        return DrivingPoints.with_nearest_neighbors(positions, self.neighbors)


def structure_density(image: Tensor, sigma: float) -> Tensor:
    """Return `(B, 1, I, J, K)` with a mean of 1: the strength of an image's edges within about `sigma` voxels."""
    slopes = torch.cat(torch.gradient(image.float(), dim=(2, 3, 4)), dim=1)
    density = smooth(slopes.square().sum(1, keepdim=True) ** 0.25, sigma) + 1e-6
    return density / density.mean((2, 3, 4), keepdim=True)
