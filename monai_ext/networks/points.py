"""Step 2: the driving points, at which displacements are estimated."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from monai_ext.fields import shrunk_shape, voxel_grid
from monai_ext.fields.filters import resize_positions


class DrivingPoints(NamedTuple):
    """Points anywhere in the fixed image, and the graph that joins them.

    Attributes:
        positions: `(B, 3, N)`, in voxels, channel c along axis c.
        neighbors: `(B, N, M)` indices of points. A point that lists itself adds no edge.
    """

    positions: Tensor
    neighbors: Tensor

    @classmethod
    def with_nearest_neighbors(cls, positions: Tensor, count: int = 15) -> DrivingPoints:
        """Join each point to its `count` nearest, itself included."""
        rows = positions.detach().transpose(1, 2)
        count = min(count, rows.shape[1])
        nearest = [torch.cdist(part, rows).topk(count, largest=False).indices for part in rows.split(1024, dim=1)]
        return cls(positions, torch.cat(nearest, dim=1))


class GridPoints(nn.Module):
    """A regular grid with about `spacing` voxels between points, each joined to the 26 around it or to its nearest.

    Args:
        spacing: in voxels.
        neighbors: how many nearest points each is joined to, as the other selectors do, instead of the 26.
    """

    def __init__(self, spacing: float = 2.0, neighbors: int | None = None) -> None:
        super().__init__()
        self.neighbors = neighbors
        self.spacing = spacing

    def forward(self, pair: Tensor, fixed_features: Tensor, moving_features: Tensor) -> DrivingPoints:
        """Every point selector gets both images, `(B, 2, I, J, K)`, and both feature maps; a grid needs the shape."""
        counts = shrunk_shape(pair.shape[2:], self.spacing)
        index = voxel_grid(counts, pair.device).flatten(2)[0]
        positions = resize_positions(index[None], counts, pair.shape[2:]).expand(len(pair), -1, -1)
        if self.neighbors is not None:
            return DrivingPoints.with_nearest_neighbors(positions, self.neighbors)
        steps = voxel_grid((3, 3, 3), pair.device).flatten(2)[0] - 1
        i, j, k = (index[:, :, None] + steps[:, None]).long()
        exists = (i >= 0) & (i < counts[0]) & (j >= 0) & (j < counts[1]) & (k >= 0) & (k < counts[2])
        itself = torch.arange(index.shape[1], device=pair.device)[:, None]
        neighbors = torch.where(exists, (i * counts[1] + j) * counts[2] + k, itself)
        return DrivingPoints(positions, neighbors.expand(len(pair), -1, -1))


def farthest_points(candidates: Tensor, weights: Tensor, count: int) -> Tensor:
    """Return `(B, 3, count)` of `(B, 3, N)` candidates: the first, then each time the one whose squared distance from
    those chosen, times its `(B, N)` weight, is the largest."""
    chosen, distance = [candidates[..., :1]], torch.full_like(weights, torch.inf)
    for _ in range(count - 1):
        distance = distance.minimum((candidates - chosen[-1]).square().sum(1) * weights)
        chosen.append(candidates.take_along_dim(distance.argmax(1)[:, None, None], dim=2))
    return torch.cat(chosen, dim=2)
