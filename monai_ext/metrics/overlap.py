"""Agreement between two label maps."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance


def overlap_metrics(fixed: np.ndarray, warped: np.ndarray, ids: Sequence[int], spacing: np.ndarray) -> dict[str, Any]:
    """Dice in [0, 1] and HD95 in millimeters, for each of `ids` and averaged, between two label maps on one grid.

    A label that is missing from either map has Dice 0 and no HD95.
    """
    labels = {str(label): _compare(fixed == label, warped == label, spacing) for label in ids}
    means = {}
    for measure in ("dice", "hd95_mm"):
        values = [scores[measure] for scores in labels.values() if scores[measure] is not None]
        means[measure] = sum(values) / len(values) if values else None
    return {**means, "labels": labels}


def _compare(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> dict[str, Any]:
    sizes = np.count_nonzero(first), np.count_nonzero(second)
    if not all(sizes):
        return {"dice": 0.0, "hd95_mm": None}
    either = first | second
    occupied = (np.flatnonzero(either.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    box = tuple(slice(indices[0], indices[-1] + 1) for indices in occupied)
    first, second = first[box], second[box]
    a, b = (torch.from_numpy(np.pad(mask, 1))[None, None] for mask in (first, second))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # MONAI passes itself a deprecated argument.
        distance = compute_hausdorff_distance(a, b, include_background=True, percentile=95, spacing=spacing.tolist())
    return {"dice": float(2 * np.count_nonzero(first & second) / sum(sizes)), "hd95_mm": float(distance)}
