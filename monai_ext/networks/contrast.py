"""Deciding how far features that depend on the sign of contrast can be trusted for a pair."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.fields import resize, shrunk_shape
from monai_ext.fields.correlation import masked_correlation


def edge_agreement(pair: Tensor, masks: Tensor) -> Tensor:
    """Return `(B,)` in [-1, 1]: whether the edges that two roughly aligned images share have the same bright side.

    Args:
        pair: `(B, 2, I, J, K)`, fixed and moving on one grid.
        masks: the same shape, in [0, 1].

    Returns:
        1 if all do, -1 for inverted contrast, and about 0 for a mixture.
    """
    shape = shrunk_shape(pair.shape[2:], 3)
    gradients = torch.stack(torch.gradient(resize(pair, shape), dim=(2, 3, 4)))
    strength = gradients.square().sum(0)
    directions = gradients * (strength + 0.1 * strength.mean((2, 3, 4), keepdim=True) + 1e-12).rsqrt()
    # The power leaves only edges that coincide; unrelated ones are seldom parallel.
    votes = directions.prod(2).sum(0) ** 5 * resize(masks, shape).prod(1)
    return votes.sum((1, 2, 3)) / votes.abs().sum((1, 2, 3)).clamp(min=1e-12)


class ContrastGate(nn.Module):
    """Channel weights that switch off the features which a pair's contrasts do not share.

    Signed features go when edges disagree, as between T2 and diffusion. Raw intensity also goes when the images
    correlate poorly, as under a coil's bias field.

    Args:
        invariant_channels: how many leading channels work for any contrast and always keep weight 1.
        intensity_channels: how many trailing channels are raw intensity. The channels between are signed.
        agreement: the values of `edge_agreement` at which the weight is 0 and 1.
        correlation: the same for the correlation of the two images.
    """

    def __init__(
        self,
        invariant_channels: int = 12,
        intensity_channels: int = 1,
        agreement: tuple[float, float] = (0.2, 0.45),
        correlation: tuple[float, float] = (0.45, 0.58),
    ) -> None:
        super().__init__()
        self.invariant_channels = invariant_channels
        self.intensity_channels = intensity_channels
        self.agreement = agreement
        self.correlation = correlation

    def forward(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        """Return `(B, C, 1, 1, 1)` for `(B, 2, I, J, K)` images and masks and `(B, C, I, J, K)` features."""
        signed = _ramp(edge_agreement(pair, masks), *self.agreement)
        sparse = (..., *[slice(None, None, 2)] * 3)
        correlation = masked_correlation(*pair[sparse].split(1, dim=1), masks[sparse].prod(1, keepdim=True))
        intensity = signed * _ramp(correlation, *self.correlation)
        signed_channels = fixed.shape[1] - self.invariant_channels - self.intensity_channels
        weights = [torch.ones_like(signed)] * self.invariant_channels + [signed] * signed_channels
        return torch.stack(weights + [intensity] * self.intensity_channels, dim=1)[:, :, None, None, None]


def _ramp(value: Tensor, low: float, high: float) -> Tensor:
    return ((value - low) / (high - low)).clamp(0, 1)
