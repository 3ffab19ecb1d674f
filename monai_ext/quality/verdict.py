"""Telling a doubtful result from a plausible one, without any truth."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import resize, resize_field, shrunk_shape, smooth, voxel_grid
from monai_ext.fields.correlation import masked_correlation, shift_correlations
from monai_ext.quality.pair import WarpedPair

_LEAST_OVERLAP = 0.25
_LEAST_LIKENESS, _LEAST_PEAK = 0.2, 0.14
"""Any two scans can be bent to correlate somewhat, but then a shifted result correlates about as well."""
_BETTER_ELSEWHERE = 0.1
_VOXELS = 90_000
_LEAST_ORGAN_ML, _LEAST_CONFIDENCE, _LEAST_ORGAN_DICE = 3.0, 0.8, 0.6


@torch.no_grad()
def find_doubts(pair: WarpedPair) -> list[str]:
    """The reasons, in plain words, not to trust a result."""
    signs = measure(pair)
    if signs["overlap"] < _LEAST_OVERLAP:
        return [f"The scans hardly overlap: {100 * signs['overlap']:.0f} % of the smaller one."]
    doubts = []
    for role in ("fixed", "moving"):
        if signs.get(f"{role}_ml", np.inf) < _LEAST_ORGAN_ML or signs.get(f"{role}_confidence", 1) < _LEAST_CONFIDENCE:
            doubts.append(f"The {role} scan does not clearly show the anatomy that this bundle was trained on.")
    if not doubts and signs.get("organ_dice", 1) < _LEAST_ORGAN_DICE:
        doubts.append("The organs that the bundle finds in the two scans do not line up.")
    if signs["gain"] > _BETTER_ELSEWHERE:
        doubts.append(f"The scans match better when the result is shifted by about {signs['shift_mm']:.0f} mm.")
    elif signs["likeness"] < _LEAST_LIKENESS or signs["peak"] < _LEAST_PEAK:
        doubts.append("The scans have little structure in common after registration; they may show different anatomy.")
    return doubts


def measure(pair: WarpedPair) -> dict[str, float]:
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
    return signs | _organ_signs(pair)


def _better_shift(fixed: Tensor, warped: Tensor, fixed_mask: Tensor, warped_mask: Tensor) -> tuple[float, float]:
    """How much the correlation gains by the best shift of more than a voxel, and that shift's length in voxels."""
    correlation, overlap = (part.cpu() for part in shift_correlations(fixed, warped, fixed_mask, warped_mask))
    lengths = (voxel_grid(overlap.shape)[0] - torch.tensor(fixed.shape[1:]).view(3, 1, 1, 1) + 1).square().sum(0).sqrt()
    others = torch.where((lengths > 1.2) & (overlap > 0.4 * overlap.max()), correlation, -1)
    return float(others.max() - correlation[lengths == 0]), float(lengths.flatten()[others.argmax()])


def _organ_signs(pair: WarpedPair) -> dict[str, float]:
    here, there = pair.fixed.organs, pair.moving.organs
    # A network that was trained without labels has features everywhere, and no organs.
    if here is None or there is None or here.image[..., ::4, ::4, ::4].sum(1).mean() > 0.6:
        return {}
    signs = {}
    for role, organs in (("fixed", here), ("moving", there)):
        likeliest = organs.image[..., ::2, ::2, ::2].amax(1)
        found = likeliest[likeliest > 0.3]
        signs[f"{role}_ml"] = organs.grid.volume / 1000 * len(found) / likeliest.numel()
        signs[f"{role}_confidence"] = float(found.mean().nan_to_num())
    grid = pair.grid.resized(shrunk_shape(pair.grid.shape, 3))
    first, first_known = here.sampled(grid)
    second, second_known = there.sampled(grid, resize_field(pair.field, grid.shape))
    known = first_known * second_known
    agreement = 2 * (first * second * known).sum() / ((first.square() + second.square()) * known).sum().clamp(min=1e-6)
    return signs | {"organ_dice": float(agreement)}
