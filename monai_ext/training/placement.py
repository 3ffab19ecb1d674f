"""Teaching a driving points predictor where the body is, before it learns from registering."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.losses import PlacementLoss
from monai_ext.networks import DrivingPointsPredictor
from monai_ext.networks.spread import structure_density


class PlacementObjective(nn.Module):
    """The `loss` of a batch of `PairSamples`: how far the predicted points are from the fixed image's structures.

    From the grid, a registration's own gradient is mostly noise, and never carries a point out of the air.

    Args:
        features: what the predictor is given beside the images. They do not learn here.
        predictor: of a level at the samples' resolution.
    """

    def __init__(self, features: nn.Module, predictor: DrivingPointsPredictor) -> None:
        super().__init__()
        self.features = features
        self.predictor = predictor

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        pair = batch["pair"]
        with torch.no_grad():
            features = [self.features(image) for image in pair.split(1, dim=1)]
        loss = placement_loss(self.predictor(pair, *features).positions, batch)
        return {"loss": loss} if self.training else {"loss": loss, "score": -loss, "picture": pair[:, [0, 1, 0]]}


def placement_loss(positions: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Of `(B, 3, N)` points in voxels of a batch of `PairSamples`."""
    fixed, mask = batch["pair"][:, :1], batch["masks"][:, :1]
    spacing = (fixed[0].numel() / positions.shape[2]) ** (1 / 3)
    return PlacementLoss().forward(positions, structure_density(fixed, spacing / 2) * mask + 1e-6)
