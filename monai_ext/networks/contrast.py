"""Deciding which features a pair's contrasts have in common."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import resize, shrunk_shape
from monai_ext.fields.correlation import masked_correlation, ramp

_BINS = 16
_STRAIGHT = (0.55, 0.75)


class ContrastGate(nn.Module):
    """Channel weights that switch off the features which two roughly aligned images do not share.

    Images of one contrast correlate at least as well as their contrast-free features do, however unlike the bodies.
    Where they fall short of that, as T2 and diffusion do, all other features go. Raw intensity also goes when
    the anatomy matches poorly, because whatever brightness then agrees is mostly shading, such as a coil's, and when
    tissues swap their order of brightness.

    Args:
        invariant_channels: how many leading channels work for any contrast and always keep weight 1.
        intensity_channels: how many trailing channels are raw intensity.
        relative: the images' correlation over the invariant channels', at which the weight is 0 and 1.
        absolute: the invariant channels' correlation at which the weight of intensity is 0 and 1.
    """

    def __init__(
        self,
        invariant_channels: int = 12,
        intensity_channels: int = 1,
        relative: tuple[float, float] = (0.7, 1.0),
        absolute: tuple[float, float] = (0.42, 0.5),
    ) -> None:
        super().__init__()
        self.invariant_channels = invariant_channels
        self.intensity_channels = intensity_channels
        self.relative = relative
        self.absolute = absolute

    def forward(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        """Return `(B, C, 1, 1, 1)` for `(B, 2, I, J, K)` images and masks and `(B, C, I, J, K)` features."""
        overlap = _pooled(masks).prod(1, keepdim=True)
        first, second = _pooled(pair).split(1, dim=1)
        brightness = masked_correlation(first, second, overlap)
        first, second = (_pooled(features)[:, : self.invariant_channels] for features in (fixed, moving))
        structure = masked_correlation(first, second, overlap)

        signed = ramp(brightness / structure.clamp(min=0.1), *self.relative)
        intensity = signed * ramp(structure, *self.absolute)
        intensity = intensity * ramp(_straightness(pair, masks), *_STRAIGHT)
        signed_channels = fixed.shape[1] - self.invariant_channels - self.intensity_channels
        weights = [torch.ones_like(signed)] * self.invariant_channels + [signed] * signed_channels
        return torch.stack(weights + [intensity] * self.intensity_channels, dim=1)[:, :, None, None, None]


def _straightness(pair: Tensor, masks: Tensor) -> Tensor:
    """Return `(B,)`: the error of the best curve from one image's values to the other's, over that of the best line.

    It is well under 1 if some tissues swap their order of brightness, even when the background makes the images agree.
    """
    values, overlap = pair[..., ::3, ::3, ::3], masks[..., ::3, ::3, ::3].prod(1, keepdim=True)
    line_error = 1 - masked_correlation(values[:, :1], values[:, 1:], overlap).square()
    values, weight = values.flatten(2), F.normalize(overlap.flatten(2), p=1, dim=2).expand(-1, 2, -1)
    bins = (values * _BINS).long().clamp(0, _BINS - 1).flip(1)
    centered = values - (values * weight).sum(2, keepdim=True)
    sums, counts = (values.new_zeros(len(pair), 2, _BINS).scatter_add(2, bins, x) for x in (centered * weight, weight))
    explained = (sums.square() / (counts + 1e-9)).sum(2) / ((centered.square() * weight).sum(2) + 1e-9)
    return (1 - explained.amax(1)) / line_error.clamp(min=1e-6)


def _pooled(volume: Tensor) -> Tensor:
    return resize(volume, shrunk_shape(volume.shape[2:], 4))
