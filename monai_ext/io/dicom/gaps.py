"""Telling slices that are missing from a spacing that the scanner changed."""

from __future__ import annotations

import numpy as np

_LONGEST_RUN = 2
_WIDEST_JOIN = 3


def lacks_slices(heights: np.ndarray, numbers: np.ndarray) -> bool:
    """For unevenly spaced slices at rising `heights`, and the `numbers` that their headers count them with."""
    gaps, counted = np.diff(heights), np.diff(numbers)
    is_counted = (counted > 0).all() or (counted < 0).all()
    if is_counted:
        # A much larger jump than there is room for is only a new acquisition's first number.
        skips = np.abs(counted) / np.abs(counted).min()
        if ((skips > 1) & (skips <= gaps / gaps.min() + 1.5)).any():
            return True
    # Slices may have been numbered anew. Then one or two wide gaps among narrow ones tell.
    for length in range(1, min(_LONGEST_RUN, len(gaps) - 1) + 1):
        for start in range(len(gaps) - length + 1):
            around = [*gaps[max(start - 1, 0) : start], *gaps[start + length : start + length + 1]]
            ratios = gaps[start : start + length] / max(around)
            if ratios.min() > 1.5 and (length == 1 or len(around) == 2):
                is_multiple = min(around) > 0.8 * max(around) and np.abs(ratios / ratios.round() - 1).max() < 0.1
                if is_multiple or not is_counted or ratios.max() > _WIDEST_JOIN:
                    return True
    return False
