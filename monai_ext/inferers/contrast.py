"""Making two scans' intensities comparable."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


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
    bins = 256
    overlap = shared[0, 0, ::2, ::2, ::2].flatten()
    levels = np.linspace(0, 1, bins)

    def ranks(image: Tensor) -> np.ndarray:
        index = (image[::2, ::2, ::2].flatten() * (bins - 1)).round().long()
        counts = torch.bincount(index, overlap, minlength=bins).double().cpu().numpy()
        counts += 0.02 * counts.mean() + 1e-9  # Keeps the map strictly increasing.
        return (counts.cumsum() - counts / 2) / counts.sum()

    curve = torch.tensor(np.interp(ranks(moving), ranks(fixed), levels), dtype=torch.float32, device=pair.device)
    scaled = moving * (bins - 1)
    below = scaled.long().clamp(0, bins - 2)
    matched = torch.lerp(curve[below], curve[below + 1], scaled - below)
    # Histograms also differ because bodies do, and matching them then does harm; so it has to reduce the error.
    before, after = ((shared * (image - fixed).square()).sum() + 1e-3 for image in (moving, matched))
    share = ((0.85 - after / before) / 0.15).clamp(0, 1)
    return torch.stack([fixed, torch.lerp(moving, matched, share)])[None]
