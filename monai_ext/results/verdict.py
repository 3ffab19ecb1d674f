"""Telling a doubtful result from a plausible one, without any truth."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import resize, resize_field, shrunk_shape, smooth, voxel_grid
from monai_ext.fields.correlation import masked_correlation, shift_correlations
from monai_ext.results.organs import has_outlines, is_recognized
from monai_ext.results.warped_pair import WarpedPair

_LEAST_OVERLAP = 0.25
_LEAST_LIKENESS, _LEAST_PEAK = 0.2, 0.14
"""Any two scans can be bent to correlate somewhat, but then a shifted result correlates about as well."""
_BETTER_ELSEWHERE = 0.1
_VOXELS = 90_000
_LEAST_ORGAN_DICE = 0.6


@torch.no_grad()
def find_doubts(pair: WarpedPair) -> list[str]:
    """The reasons, in plain words, not to trust a result."""
    signs = _measure(pair)
    if signs["overlap"] < _LEAST_OVERLAP:
        return [f"The scans hardly overlap: {100 * signs['overlap']:.0f} % of the smaller one."]
    doubts = [
        f"The {role} scan does not clearly show the anatomy that this bundle was trained on."
        for role, volume in (("fixed", pair.fixed), ("moving", pair.moving))
        if not is_recognized(volume.organs)
    ]
    if not doubts and _organ_agreement(pair) < _LEAST_ORGAN_DICE:
        doubts.append("The organs that the bundle finds in the two scans do not line up.")
    if signs["gain"] > _BETTER_ELSEWHERE:
        doubts.append(f"The scans match better when the result is shifted by about {signs['shift_mm']:.0f} mm.")
    elif signs["likeness"] < _LEAST_LIKENESS or signs["peak"] < _LEAST_PEAK:
        doubts.append("The scans have little structure in common after registration; they may show different anatomy.")
    return doubts


def _measure(pair: WarpedPair) -> dict[str, float]:
    """The numbers that the verdict rests on."""
    shared = (pair.fixed.mask * pair.warped.mask)[0, 0]
    foreground = pair.moving.foreground().volume * float(pair.moving.mask.mean())
    smaller = min(pair.grid.volume * float(pair.fixed.mask.mean()), foreground)
    signs = {"overlap": min(1.0, pair.grid.volume * float(shared.mean()) / smaller)}
    if signs["overlap"] < _LEAST_OVERLAP:
        return signs
    used = [shared.amax(others).nonzero().flatten().tolist() for others in ((1, 2), (0, 2), (0, 1))]
    box = tuple(slice(places[0], places[-1] + 1) for places in used)
    downsample = max(1, np.cbrt(shared[box].numel() / _VOXELS))
    fixed, warped, masks = pair.structure(downsample, box)
    # All bodies share their broad shapes, so only detail counts.
    fixed, warped = (features - smooth(features, 3.0) for features in (fixed, warped))
    signs["likeness"] = float(masked_correlation(fixed, warped, masks.prod(1, keepdim=True)))

    shape = shrunk_shape(masks.shape[2:], 2)
    coarse = [resize(part, shape)[0] for part in (fixed, warped, *masks.split(1, dim=1))]
    middle = [part[:, *(slice(size // 4, size - size // 4) for size in shape)] for part in coarse]
    whole = _better_shift(*coarse)
    gain, voxels = max(whole, _better_shift(*middle))
    signs |= {"peak": -whole[0], "gain": gain, "shift_mm": voxels * 2 * downsample * float(pair.grid.spacing.mean())}
    return signs


def _better_shift(fixed: Tensor, warped: Tensor, fixed_mask: Tensor, warped_mask: Tensor) -> tuple[float, float]:
    """How much the correlation gains by the best shift of more than a voxel, and that shift's length in voxels."""
    correlation, overlap = (part.cpu() for part in shift_correlations(fixed, warped, fixed_mask, warped_mask))
    lengths = (voxel_grid(overlap.shape)[0] - torch.tensor(fixed.shape[1:]).view(3, 1, 1, 1) + 1).square().sum(0).sqrt()
    others = torch.where((lengths > 1.2) & (overlap > 0.4 * overlap.max()), correlation, -1)
    return float(others.max() - correlation[lengths == 0]), float(lengths.flatten()[others.argmax()])


def _organ_agreement(pair: WarpedPair) -> float:
    here, there = pair.fixed.organs, pair.moving.organs
    if here is None or there is None or not has_outlines(here):
        return 1.0
    grid = pair.grid.resized(shrunk_shape(pair.grid.shape, 3))
    first, first_known = here.sampled(grid)
    second, second_known = there.sampled(grid, resize_field(pair.field, grid.shape))
    known = first_known * second_known
    agreement = 2 * (first * second * known).sum() / ((first.square() + second.square()) * known).sum().clamp(min=1e-6)
    return float(agreement)
