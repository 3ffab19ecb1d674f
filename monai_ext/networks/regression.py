"""Networks that predict a field outright, fitted to the pipeline."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.networks.nets import VoxelMorphUNet
from torch import Tensor, nn

from monai_ext.fields import integrate, resize_field, shrunk_shape, smooth
from monai_ext.fields.pyramid import Pyramid
from monai_ext.networks.base import Match, RegistrationNet
from monai_ext.networks.unet import padded_for_halving


class RegressionRegistrationNet(RegistrationNet):
    """Lets a network such as `HiCoNet` give the first field. The features serve only the refinement.

    Args:
        network: from the stacked fixed and moving image to a field in voxels. If it has a `forward_with_loss`, which
            also returns a loss of its own, that is called instead.
        organ_input: also give it each image's probability of being any organ, as two more channels.
        force_input: also give it, as three more, the direction in which a small step would match the images' local
            contrast better. Convolutions need a very long training to discover that product by themselves.
        integration_steps: unless 0, its output is a velocity, integrated at half resolution so that it hardly folds.
        symmetric: outside training, average that with minus its output for the swapped pair. An image that is
            registered to itself then stays exactly in place.

    The other arguments are those of `RegistrationNet`.
    """

    def __init__(
        self,
        network: nn.Module,
        features: nn.Module,
        gate: nn.Module | None = None,
        anatomy: nn.Module | None = None,
        anatomy_weight: float = 1.0,
        anatomy_fade: Sequence[float] | None = None,
        organ_input: bool = False,
        force_input: bool = False,
        integration_steps: int = 0,
        symmetric: bool = False,
    ) -> None:
        super().__init__(features, gate, anatomy, anatomy_weight, anatomy_fade)
        if organ_input and anatomy is None:
            raise ValueError("organ_input needs an anatomy network.")
        self.network = network
        self.organ_input = organ_input
        self.force_input = force_input
        self.integration_steps = integration_steps
        self.symmetric = symmetric

    def match(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = (), features: Sequence[Pyramid] = ()
    ) -> Match:
        inputs = [pair * masks]
        if self.organ_input:
            inputs.append(torch.stack([found.sum(1) for found in organs or self.find_organs(pair, masks)], dim=1))
        forces = [_demons_force(pair, masks)] if self.force_input else []
        field, penalty = self._predict(torch.cat(inputs + forces, dim=1))
        if self.symmetric and not self.training:
            swapped = [both.flip(1) for both in inputs] + [-force for force in forces]
            field = (field - self._predict(torch.cat(swapped, dim=1))[0]) / 2
        if self.integration_steps:
            velocity = resize_field(field, shrunk_shape(pair.shape[2:], 2))
            field = resize_field(integrate(velocity, self.integration_steps), pair.shape[2:])
        return Match(field, penalty=penalty)

    def _predict(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        with_loss = getattr(self.network, "forward_with_loss", None)
        field, penalty = with_loss(inputs) if with_loss else (self.network(inputs), None)
        return field.float(), penalty


def _demons_force(pair: Tensor, masks: Tensor) -> Tensor:
    """Return `(B, 3, I, J, K)`, roughly in voxels from fixed to moving; swapping the images changes only its sign."""
    detail = smooth(pair, 0.6) - smooth(pair, 2.5)
    contrast = detail / (smooth(detail.square(), 2.5) + 1e-5).sqrt()
    difference = contrast[:, :1] - contrast[:, 1:]
    slope = torch.cat(torch.gradient(contrast.mean(1, keepdim=True), dim=(2, 3, 4)), dim=1)
    return 2 * masks.prod(1, keepdim=True) * difference * slope / (slope.square().sum(1, keepdim=True) + 0.3)


class VoxelMorphBaseline(nn.Module):
    """The U-Net of MONAI's `VoxelMorph`, for a stacked `(B, 2, I, J, K)` pair of any size; gives a field in voxels."""

    def __init__(self, channels: Sequence[int] = (16, 32, 32, 32, 32, 32), in_channels: int = 2) -> None:
        super().__init__()
        self.spare_channels = in_channels % 2  # MONAI takes only an even number.
        self.unet = VoxelMorphUNet(3, in_channels + self.spare_channels, 32, channels, final_conv_channels=(16, 16))
        self.stride = 2 ** (len(channels) // 2)

    def forward(self, pair: Tensor) -> Tensor:
        rows, columns, depth = pair.shape[2:]
        pair = torch.cat([pair, torch.zeros_like(pair[:, : self.spare_channels])], dim=1)
        return self.unet(padded_for_halving(pair, self.stride))[..., :rows, :columns, :depth]  # type: ignore[no-any-return]
