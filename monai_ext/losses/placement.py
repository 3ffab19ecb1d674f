"""How far a set of points is from a wanted distribution."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import voxel_grid
from monai_ext.fields.device import full_precision


class PlacementLoss(nn.Module):
    """The squared sliced Wasserstein distance, in voxels squared, along random `directions`.

    Unlike a registration's loss, it tells every point where to go, however far that is.
    """

    def __init__(self, directions: int = 64, draws: int = 8) -> None:
        super().__init__()
        self.directions = directions
        self.draws = draws

    def forward(self, positions: Tensor, density: Tensor) -> Tensor:
        """Compare `(B, 3, N)` voxel positions with `draws` times as many from a `(B, 1, I, J, K)` density."""
        chosen = torch.multinomial(density.flatten(1), self.draws * positions.shape[2], replacement=True)
        wanted = voxel_grid(density.shape[2:], density.device).flatten(2).take_along_dim(chosen[:, None], dim=2)
        with full_precision(positions):
            axes = F.normalize(torch.randn(self.directions, 3, device=positions.device), dim=1)
            found, quantiles = ((axes @ points.float()).sort().values for points in (positions, wanted))
        return (found - quantiles.unflatten(2, (-1, self.draws)).mean(3)).square().mean()
