"""Deciding how far features that depend on the sign of contrast can be trusted for a pair."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.fields import resize, shrunk_shape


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
    """Channel weights that switch off sign-dependent features when a pair's edges disagree, as in T2 with diffusion.

    Args:
        invariant_channels: how many leading channels work for any contrast and always keep weight 1.
        ramp: the other channels' weight rises from 0 to 1 between these values of `edge_agreement`.
    """

    def __init__(self, invariant_channels: int = 12, ramp: tuple[float, float] = (0.1, 0.3)) -> None:
        super().__init__()
        self.invariant_channels = invariant_channels
        self.ramp = ramp

    def forward(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        """Return `(B, C, 1, 1, 1)` for `(B, 2, I, J, K)` images and masks and `(B, C, I, J, K)` features."""
        low, high = self.ramp
        trust = ((edge_agreement(pair, masks) - low) / (high - low)).clamp(0, 1)
        is_invariant = torch.arange(fixed.shape[1], device=fixed.device) < self.invariant_channels
        return torch.where(is_invariant, 1.0, trust[:, None])[:, :, None, None, None]
