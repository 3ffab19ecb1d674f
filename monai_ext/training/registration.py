"""What a registration network is trained to minimize."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from monai_ext.data.view import UNLABELED
from monai_ext.errors import InputError
from monai_ext.fields import is_inside, sample, voxel_grid
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.pyramid import Pyramid
from monai_ext.losses import BendingEnergyLoss, SignedLNCCLoss, WarpedDiceLoss
from monai_ext.networks import RegistrationNet, VectorQuantizer
from monai_ext.training.placement import placement_loss

_TERMS = ("lncc", "ssd", "dice", "bending", "true_field", "quantization", "placement")


class RegistrationObjective(nn.Module):
    """The weighted `loss` of a batch of `PairSamples`, each term that has a weight, and the health of any dictionary.

    In evaluation mode there are also a `picture` and a `score`: Dice where the pair has labels, and otherwise LNCC.

    Args:
        network: gives the field.
        weights: of any of these, each a mean over voxels. `lncc`: minus the signed local correlation. `ssd`: the
            squared difference. `dice`: the label loss; 0 for a pair without labels. `bending`: the bending energy, in
            voxels. `true_field`: the error in voxels on simulated visits. `quantization`: the network's own loss.
            `placement`: keeps predicted points where `PlacementObjective` put them.
        window: the width of the local correlation, in voxels.
        organ_share: see `PlacementObjective`.
    """

    def __init__(
        self, network: RegistrationNet, weights: Mapping[str, float], window: int = 7, organ_share: float = 0.0
    ) -> None:
        super().__init__()
        if unknown := set(weights) - set(_TERMS):
            raise InputError(f"loss weight {unknown.pop()}: not one of {', '.join(_TERMS)}")
        self.network = network
        self.weights = dict(weights)
        self.organ_share = organ_share
        self.lncc = SignedLNCCLoss(window)
        self.dice = WarpedDiceLoss()
        self.bending = BendingEnergyLoss()

    def train(self, mode: bool = True) -> RegistrationObjective:
        """An anatomy network that is held fixed keeps its norms' statistics too."""
        super().train(mode)
        anatomy = self.network.anatomy
        if anatomy is not None and not any(part.requires_grad for part in anatomy.parameters()):
            anatomy.eval()
        return self

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        pair, masks, classes = batch["pair"], batch["masks"], batch["classes"]
        features = []
        if self.weights.get("placement"):
            features = [Pyramid(own) for own in self.network.extract_features(pair, masks)]
        field, _, penalty, _ = self.network.match(pair, masks, features=features)
        positions = voxel_grid(field.shape[2:], field.device) + field
        fixed, warped = pair[:, :1], sample(pair[:, 1:], positions)
        # Detached, or leaving the overlap would be a way to lower the loss.
        overlap = masks[:, :1] * sample(masks[:, 1:], positions.detach()) * is_inside(positions, field.shape[2:])
        measures = {
            "lncc": lambda: self.lncc(warped, fixed, overlap),
            "ssd": lambda: masked_mean((warped - fixed).square(), overlap).mean(),
            "dice": lambda: self.dice(field, classes[:, :1], classes[:, 1:]),
            "bending": lambda: self.bending(field),
            "true_field": lambda: _field_error(field, batch.get("true_field"), overlap),
            "quantization": lambda: field.new_zeros(()) if penalty is None else penalty,
            "placement": lambda: placement_loss(self.network, features, batch, self.organ_share),
        }
        terms = {name: measures[name]() for name, weight in self.weights.items() if weight}
        results = {"loss": torch.stack([self.weights[name] * term for name, term in terms.items()]).sum(), **terms}
        for path, module in self.network.named_modules():
            if isinstance(module, VectorQuantizer):
                name = path.rpartition(".")[2]
                results |= {f"{name}_usage": module.usage(), f"{name}_perplexity": module.perplexity()}
        if self.training:
            return results
        is_labeled = ((classes > 0) & (classes != UNLABELED)).flatten(2).any(2).all()
        score = 1 - measures["dice"]() if is_labeled else -measures["lncc"]()
        return results | {"score": score, "picture": torch.cat([pair, warped], dim=1)}


def _field_error(field: Tensor, truth: Tensor | None, overlap: Tensor) -> Tensor:
    if truth is None:
        return field.new_zeros(())
    error = ((field - truth.nan_to_num()).square().sum(1, keepdim=True) + 1e-4).sqrt()
    return masked_mean(error, overlap * truth[:, :1].isfinite()).mean()
