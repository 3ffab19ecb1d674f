"""The correlation of two feature maps, as they lie or under every whole-voxel shift at once."""

from __future__ import annotations

import torch
from scipy.fft import next_fast_len
from torch import Tensor


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return `(B, C, 1, 1, 1)`: the mean of `(B, C, I, J, K)` under `(B, 1, I, J, K)` weights; 0 if there are none."""
    return (values * weights).sum((2, 3, 4), keepdim=True) / weights.sum((2, 3, 4), keepdim=True).clamp(min=1e-6)


def masked_correlation(fixed: Tensor, moving: Tensor, overlap: Tensor) -> Tensor:
    """Return `(B,)`: the correlation of `(B, C, I, J, K)` maps over all channels, under `(B, 1, I, J, K)` weights."""
    first, second = ((part - masked_mean(part, overlap)) * overlap.sqrt() for part in (fixed, moving))
    return torch.cosine_similarity(first.flatten(1), second.flatten(1))


def shift_correlations(fixed: Tensor, moving: Tensor, fixed_mask: Tensor, moving_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Correlate `fixed(x)` with `moving(x + shift)` where both masks hold, by FFT.

    Args:
        fixed: `(C, I, J, K)` features.
        moving: `(C, L, M, N)` features, with the same voxel size and axes.
        fixed_mask: `(1, I, J, K)` in [0, 1].
        moving_mask: `(1, L, M, N)` in [0, 1].

    Returns:
        The correlation, pooled over channels, and the overlap in voxels. Both are `(I + L - 1, J + M - 1, K + N - 1)`;
        an index is the shift in voxels plus `(I - 1, J - 1, K - 1)`.
    """
    sizes = [first + second - 1 for first, second in zip(fixed.shape[1:], moving.shape[1:], strict=True)]
    padded = [next_fast_len(size, real=True) for size in sizes]

    def spectra(features: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        """Of the centered features, their energy and the mask."""
        centered = features - (features * mask).sum((1, 2, 3), keepdim=True) / mask.sum().clamp(min=1e-6)
        terms = torch.cat([centered, centered.square().sum(0, keepdim=True), torch.ones_like(mask)]) * mask
        return tuple(torch.fft.rfftn(terms, padded, dim=(1, 2, 3)).split([len(features), 1, 1]))

    def summed(spectrum: Tensor) -> Tensor:
        return torch.fft.irfftn(spectrum, padded, dim=(1, 2, 3))[:, : sizes[0], : sizes[1], : sizes[2]]

    fixed_values, fixed_energy, fixed_support = spectra(fixed.flip(1, 2, 3), fixed_mask.flip(1, 2, 3))
    moving_values, moving_energy, moving_support = spectra(moving, moving_mask)
    overlap = summed(fixed_support * moving_support).clamp(min=1e-2)
    fixed_sum, moving_sum = summed(fixed_values * moving_support), summed(fixed_support * moving_values)
    covariance = summed((fixed_values * moving_values).sum(0, keepdim=True)) - (fixed_sum * moving_sum).sum(0) / overlap
    fixed_variance = summed(fixed_energy * moving_support) - fixed_sum.square().sum(0) / overlap
    moving_variance = summed(fixed_support * moving_energy) - moving_sum.square().sum(0) / overlap
    # Without a floor, rounding errors would make flat or tiny overlaps correlate.
    floor = 1e-3 * (fixed_variance.amax() * moving_variance.amax()).sqrt() + 1e-12
    return (covariance / ((fixed_variance.clamp(min=0) * moving_variance.clamp(min=0)).sqrt() + floor))[0], overlap[0]


def ramp(value: Tensor, low: float, high: float) -> Tensor:
    """From 0 at `low` and below to 1 at `high` and above."""
    return ((value - low) / (high - low)).clamp(0, 1)
