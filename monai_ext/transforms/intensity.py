"""Making intensities comparable, whatever the modality and its units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monai_ext.data import Scan
from monai_ext.errors import InputError
from monai_ext.fields.correlation import masked_correlation

_SAMPLES = 100_000


def clip_to_window(scan: Scan, window: Sequence[float]) -> Scan:
    """Clip a scan to the range that a bundle was trained on, and refuse one whose values are on another scale."""
    low, high = window
    lowest, highest = np.fmin.reduce(scan.array, axis=None), np.fmax.reduce(scan.array, axis=None)
    if min(highest, high) - max(lowest, low) < (high - low) / 8 or low < 0 <= lowest:
        raise InputError(
            f"{scan.name}: its values run from {lowest:g} to {highest:g}, which is not the scale that this bundle "
            f"reads ({low:g} to {high:g}); a CT scan has to be in Hounsfield units"
        )
    return replace(scan, array=scan.array.astype(np.float32).clip(low, high))


def to_unit_range(values: np.ndarray, usable: np.ndarray, window: Sequence[float] | None = None) -> Tensor:
    """Map `window`, or else the 0.5th to the 99.5th percentile of the usable voxels, to [0, 1], clipping the rest."""
    low, high = window or _usual_range(values, usable)
    image = torch.from_numpy(np.array(values, dtype=np.float32))
    return image.sub_(low).div_(high - low).nan_to_num_(0).clamp_(0, 1)


def _usual_range(values: np.ndarray, usable: np.ndarray) -> tuple[float, float]:
    stride = max(1, int((np.count_nonzero(usable) / _SAMPLES) ** (1 / 3)))
    lattice = (slice(None, None, stride),) * 3
    drawn = values[lattice][usable[lattice]]
    low, high = np.percentile(drawn.astype(np.float64), [0.5, 99.5]) if drawn.size else (0.0, 0.0)
    if high <= low:  # A sparse image: nearly all of it is background.
        low, high = float(values[usable].min()), float(values[usable].max())
    return low, high


def match_intensities(pair: Tensor, masks: Tensor) -> Tensor:
    """Give the moving image the fixed image's sign of contrast and, if that fits better, its histogram.

    Args:
        pair: `(1, 2, I, J, K)` in [0, 1]: fixed and moving, roughly aligned.
        masks: the same shape, in [0, 1].
    """
    fixed, moving = pair[0]
    shared = masks.prod(1, keepdim=True)
    if masked_correlation(pair[:, :1], pair[:, 1:], shared) < 0:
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
