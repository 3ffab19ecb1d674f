"""Step 2, handcrafted: Förstner key points."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import shrunk_shape, smooth
from monai_ext.networks.points import DrivingPoints, farthest_points

_CANDIDATES_PER_POINT = 4


class FoerstnerPoints(nn.Module):
    """Corners of the fixed image, thinned by farthest-point sampling to as many points as a grid would have.

    If the image has too few corners, the voxels that score next best make up the number.

    Args:
        spacing: of that grid, in voxels.
        neighbors: how many nearest points each is joined to.
        sigma: the blur of the structure tensor, in voxels.
        window: a corner scores highest in a cube of this odd width.
    """

    def __init__(self, spacing: float = 8.0, neighbors: int = 15, sigma: float = 1.4, window: int = 5) -> None:
        super().__init__()
        if window % 2 == 0:
            raise ValueError(f"window must be odd, got {window}.")
        self.spacing = spacing
        self.neighbors = neighbors
        self.sigma = sigma
        self.window = window

    def forward(self, pair: Tensor, fixed_features: Tensor, moving_features: Tensor) -> DrivingPoints:
        """Only the fixed image of the `(B, 2, I, J, K)` pair is used."""
        count = math.prod(shrunk_shape(pair.shape[2:], self.spacing))
        return DrivingPoints.with_nearest_neighbors(self.locate(pair[:, :1], count), self.neighbors)

    @torch.no_grad()
    def locate(self, image: Tensor, count: int) -> Tensor:
        """Return `(B, 3, count)` positions in voxels for a `(B, 1, I, J, K)` image."""
        scores = highest = foerstner_scores(image, self.sigma)
        for axis in range(3):
            size = [self.window if other == axis else 1 for other in range(3)]
            highest = F.max_pool3d(highest, size, stride=1, padding=[width // 2 for width in size])
        shares = scores / (scores.amax((2, 3, 4), keepdim=True) + 1e-30)
        is_corner = (scores == highest) & (shares > 1e-6)
        ranks, index = (shares + 2 * is_corner).flatten(1).topk(min(_CANDIDATES_PER_POINT * count, image[0].numel()))
        _, columns, depth = image.shape[2:]
        candidates = torch.stack([index // (columns * depth), index // depth % columns, index % depth], dim=1).float()

        return farthest_points(candidates, torch.where(ranks >= 2, 1e8, 1.0), count)


def foerstner_scores(image: Tensor, sigma: float = 1.4) -> Tensor:
    """Return one over the trace of the inverse structure tensor of a `(B, 1, I, J, K)` image: 0 on faces and edges."""
    slopes = []
    for axis, size in enumerate(image.shape[2:]):
        padded = F.pad(image.float(), [2 * (side // 2 == 2 - axis) for side in range(6)], mode="replicate")
        far_before, before, after, far_after = (padded.narrow(2 + axis, start, size) for start in (0, 1, 3, 4))
        slopes.append((8 * (after - before) - (far_after - far_before)) / 12)
    i, j, k = slopes
    ii, jj, kk, ij, ik, jk = (smooth(term, sigma) for term in (i * i, j * j, k * k, i * j, i * k, j * k))
    minors = jj * kk - jk * jk, ii * kk - ik * ik, ii * jj - ij * ij
    determinant = ii * minors[0] - ij * (ij * kk - jk * ik) + ik * (ij * jk - jj * ik)
    # On a face both terms are rounding errors, which the floor outweighs.
    floor = 1e-3 * (ii + jj + kk).square() + 1e-30
    return determinant.clamp(min=0) / (minors[0] + minors[1] + minors[2]).maximum(floor)
