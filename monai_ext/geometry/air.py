"""What lies around a scan. Few files name their modality, so a CT is known by its values."""

from __future__ import annotations

import numpy as np

AIR = -1000.0
_SAMPLES = 200_000
_LEAST_AIR, _LEAST_CLIPPED = 0.002, 0.03
_HIGHEST_CLIP = -50


def surrounding_value(array: np.ndarray) -> float:
    """Air for a CT in Hounsfield units, as far as its clipping allows, and 0 for any other `(I, J, K)` image."""
    values = array[(slice(None, None, int(np.cbrt(array.size / _SAMPLES)) + 1),) * 3]
    if not (values <= _HIGHEST_CLIP).any():
        return 0.0
    levels, counts = np.unique(values[np.isfinite(values)].round(), return_counts=True)

    def share(low: float, high: float) -> float:
        return float(counts[(low <= levels) & (levels < high)].sum() / values.size)

    # Nothing is thinner than air, whereas a difference or a phase spreads on, and to both sides.
    air = share(-1100, -850)
    if air > max(_LEAST_AIR, 1.5 * share(-1350, -1100), 2 * share(850, 1100)) and share(-200, 300):
        return max(AIR, float(levels[0]))
    # Clipping piles the air up at one value, with fat above it.
    is_clip = (levels > AIR) & (levels <= _HIGHEST_CLIP) & (counts > _LEAST_CLIPPED * values.size)
    for level in levels[is_clip][:1].tolist():
        pile, is_continuous = share(level, level + 1), np.count_nonzero((level < levels) & (levels < 0)) >= 10
        if is_continuous and pile > max(2 * share(-np.inf, level), 2 * share(-level, 1 - level)) and levels[-1] > 0:
            return float(level)
    return 0.0


def is_ct(array: np.ndarray) -> bool:
    """Whether an `(I, J, K)` image is in Hounsfield units, and holds some air."""
    return surrounding_value(array) < 0
