"""Measures of a registered pair that need no truth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import jacobian_determinant, resize, resize_field, shrunk_shape, smooth, voxel_grid
from monai_ext.fields.correlation import masked_correlation, shift_correlations
from monai_ext.results.organs import has_outlines
from monai_ext.results.warped_pair import WarpedPair

_VOXELS = 90_000
_EXTREME_RATIO = 4


def overlap_share(pair: WarpedPair) -> float:
    """How much of the smaller scan the other one covers."""
    foreground = pair.moving.foreground().volume * float(pair.moving.mask.mean())
    smaller = min(pair.grid.volume * float(pair.fixed.mask.mean()), foreground)
    return min(1.0, pair.grid.volume * float((pair.fixed.mask * pair.warped.mask).mean()) / smaller)


def extreme_volume_share(pair: WarpedPair) -> float:
    """The share of the tissue that is folded, or grows or shrinks fourfold beyond the scan as a whole."""
    tissue = (pair.fixed.mask * pair.warped.mask > 0.5) & (pair.fixed.image > 0.1)
    logarithms = jacobian_determinant(pair.field)[tissue].clamp(min=1e-3).log()
    return float(((logarithms - logarithms.median()).abs() > np.log(_EXTREME_RATIO)).sum() / max(len(logarithms), 1))


class Likeness(NamedTuple):
    """How alike two registered scans' structures are.

    Attributes:
        correlation: of their detail.
        peak: by how much a coarser one falls at the best other shift.
        gain: by how much it rises there, for the whole scan or its middle,
        shift_mm: and how far away that is.
    """

    correlation: float
    peak: float
    gain: float
    shift_mm: float


def likeness(pair: WarpedPair) -> Likeness:
    """For scans that overlap."""
    shared = (pair.fixed.mask * pair.warped.mask)[0, 0]
    used = [shared.amax(others).nonzero().flatten().tolist() for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(places[0], places[-1] + 1) for places in used)
    downsample = max(1, np.cbrt(shared[box].numel() / _VOXELS))
    fixed, warped, masks = pair.structure(downsample, box)
    # All bodies share their broad shapes, so only detail counts.
    fixed, warped = (features - smooth(features, 3.0) for features in (fixed, warped))
    correlation = float(masked_correlation(fixed, warped, masks.prod(1, keepdim=True)))

    shape = shrunk_shape(masks.shape[2:], 2)
    coarse = [resize(part, shape)[0] for part in (fixed, warped, *masks.split(1, dim=1))]
    middle = [part[:, *(slice(size // 4, size - size // 4) for size in shape)] for part in coarse]
    whole = _better_shift(*coarse)
    gain, voxels = max(whole, _better_shift(*middle))
    return Likeness(correlation, -whole[0], gain, voxels * 2 * downsample * float(pair.grid.spacing.mean()))


def _better_shift(fixed: Tensor, warped: Tensor, fixed_mask: Tensor, warped_mask: Tensor) -> tuple[float, float]:
    """How much the correlation gains by the best shift of more than a voxel, and that shift's length in voxels."""
    correlation, overlap = (part.cpu() for part in shift_correlations(fixed, warped, fixed_mask, warped_mask))
    lengths = (voxel_grid(overlap.shape)[0] - torch.tensor(fixed.shape[1:]).view(3, 1, 1, 1) + 1).square().sum(0).sqrt()
    others = torch.where((lengths > 1.2) & (overlap > 0.4 * overlap.max()), correlation, -1)
    return float(others.max() - correlation[lengths == 0]), float(lengths.flatten()[others.argmax()])


def organ_agreement(pair: WarpedPair) -> float:
    """The soft Dice of the organs that a network found in both scans; 1 without any."""
    here, there = pair.fixed.organs, pair.moving.organs
    if here is None or there is None or not has_outlines(here):
        return 1.0
    grid = pair.grid.resized(shrunk_shape(pair.grid.shape, 3))
    first, first_known = here.sampled(grid)
    second, second_known = there.sampled(grid, resize_field(pair.field, grid.shape))
    known = first_known * second_known
    agreement = 2 * (first * second * known).sum() / ((first.square() + second.square()) * known).sum().clamp(min=1e-6)
    return float(agreement)
