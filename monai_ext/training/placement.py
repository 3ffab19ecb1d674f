"""Teaching driving points predictors where the body and its organs are, before they learn from registering."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.data.view import UNLABELED
from monai_ext.fields import resize, shrunk_shape, smooth
from monai_ext.fields.pyramid import Pyramid
from monai_ext.losses import PlacementLoss
from monai_ext.networks import DrivingPointsPredictor, MatchingLevel, RegistrationNet
from monai_ext.networks.spread import structure_density


class PlacementObjective(nn.Module):
    """The `loss` of a batch of `PairSamples`: how far the predicted points are from the fixed image's structures.

    From the grid, a registration's own gradient is mostly noise, and never carries a point out of the air.

    Args:
        network: only its predictors learn here.
        organ_share: of the points, those that are wanted on the outlines of any labels.
    """

    def __init__(self, network: RegistrationNet, organ_share: float = 0.0) -> None:
        super().__init__()
        self.network = network
        self.organ_share = organ_share

    def train(self, mode: bool = True) -> PlacementObjective:
        """The other parts keep their norms' statistics."""
        super().train(mode)
        self.network.eval()
        for level in predicting_levels(self.network):
            level.points.train(mode)
        return self

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.no_grad():
            features = [Pyramid(own) for own in self.network.extract_features(batch["pair"], batch["masks"])]
        loss = placement_loss(self.network, features, batch, self.organ_share)
        if self.training:
            return {"loss": loss}
        return {"loss": loss, "score": -loss, "picture": batch["pair"][:, [0, 1, 0]]}


def predicting_levels(network: nn.Module) -> list[MatchingLevel]:
    levels = (part for part in network.modules() if isinstance(part, MatchingLevel))
    return [level for level in levels if isinstance(level.points, DrivingPointsPredictor)]


def placement_loss(
    network: nn.Module, features: Sequence[Pyramid], batch: dict[str, Tensor], organ_share: float
) -> Tensor:
    """Summed over a network's predictors, each in its own level's voxels squared, for a batch of `PairSamples`."""
    pair, total = batch["pair"], batch["pair"].new_zeros(())
    outlines = outline_density(batch["classes"][:, :1]) if organ_share else None
    for level in predicting_levels(network):
        shape = shrunk_shape(pair.shape[2:], level.downsample)
        images = resize(pair, shape)
        positions = level.points(images, *(own.at(shape).detach() for own in features)).positions
        spacing = (images[0, 0].numel() / positions.shape[2]) ** (1 / 3)
        density = structure_density(images[:, :1], spacing / 2) * resize(batch["masks"][:, :1], shape)
        if outlines is not None:
            density = density.lerp(smooth(resize(outlines, shape), spacing / 4), organ_share)
        total = total + PlacementLoss().forward(positions, density + 1e-6)
    return total


def outline_density(classes: Tensor) -> Tensor:
    """Return `(B, 1, I, J, K)` with a mean of 1, or 0 without labels: their rims, the denser the smaller the label."""
    is_rim = torch.zeros_like(classes, dtype=torch.bool)
    for dim in (2, 3, 4):
        for neighbors in (classes.roll(1, dim), classes.roll(-1, dim)):
            is_rim |= (neighbors != classes) & (neighbors != UNLABELED)
    rims, ids = (is_rim & (classes > 0) & (classes != UNLABELED)).flatten(1).float(), classes.flatten(1).long()
    sizes = rims.new_zeros(len(rims), UNLABELED + 1).scatter_add_(1, ids, rims)
    density = rims * sizes.clamp(min=1).rsqrt().gather(1, ids)
    return (density / density.mean(1, keepdim=True).clamp(min=1e-12)).view(classes.shape)
