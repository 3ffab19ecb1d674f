"""Continuing an image into where it has no data."""

from __future__ import annotations

from torch import Tensor

from monai_ext.fields.filters import resize, shrunk_shape


def fill_gaps(weighted: Tensor, weight: Tensor) -> Tensor:
    """Continue an image, given as `image * weight`, smoothly into its gaps, so that their outline is not an edge."""
    shape = weighted.shape[2:]
    if max(shape) <= 2:
        return weighted + (1 - weight) * weighted.sum() / weight.sum().clamp(min=1e-6)
    coarse = shrunk_shape(shape, 2)
    coarse_weight = resize(weight, coarse)
    boost = 1 / coarse_weight.clamp(min=0.25)
    return weighted + (1 - weight) * resize(fill_gaps(resize(weighted, coarse) * boost, coarse_weight * boost), shape)
