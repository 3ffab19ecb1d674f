"""Making two scans' intensities comparable."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields.curves import through_curve

_BINS = 256


def match_intensities(pair: Tensor, masks: Tensor, inverted: bool = False) -> Tensor:
    """Give the moving image the fixed image's histogram, if that fits better.

    Args:
        pair: `(1, 2, I, J, K)` in [0, 1]: fixed and moving, roughly aligned.
        masks: the same shape, in [0, 1].
        inverted: first invert the moving image.
    """
    fixed, moving = pair[0]
    shared = masks.prod(1, keepdim=True)
    if inverted:
        moving = 1 - moving
    overlap = shared[0, 0, ::2, ::2, ::2].flatten()

    def ranks(image: Tensor) -> Tensor:
        index = (image[::2, ::2, ::2].flatten() * (_BINS - 1)).round().long().clamp_(0, _BINS - 1)
        counts = overlap.new_zeros(_BINS).scatter_add_(0, index, overlap).double()
        counts += 0.02 * counts.mean() + 1e-9  # Keeps the map strictly increasing.
        return (counts.cumsum(0) - counts / 2) / counts.sum()

    own, wanted = ranks(moving), ranks(fixed)
    below = (torch.searchsorted(wanted, own) - 1).clamp(0, _BINS - 2)
    levels = below + ((own - wanted[below]) / wanted.diff()[below]).clamp(0, 1)
    matched = through_curve(moving, levels.float() / (_BINS - 1))
    # Histograms also differ because bodies do, and matching them then does harm; so it has to reduce the error.
    before, after = ((shared * (image - fixed).square()).sum() + 1e-3 for image in (moving, matched))
    share = ((0.85 - after / before) / 0.15).clamp(0, 1)
    return torch.stack([fixed, torch.lerp(moving, matched, share)])[None]
