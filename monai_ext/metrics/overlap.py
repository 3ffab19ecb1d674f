"""Agreement between two label maps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from monai_ext.metrics.regions import Region, label_regions

_MEASURES = ("dice", "hd95_mm", "centroid_mm")


def overlap_metrics(fixed: np.ndarray, warped: np.ndarray, ids: Sequence[int], spacing: np.ndarray) -> dict[str, Any]:
    """Dice in [0, 1], and HD95 and centroid distance in millimeters, for each of `ids` and averaged.

    The two label maps share a grid. A label that is missing from either has Dice 0 and no distances.
    """
    here, there = label_regions(fixed), label_regions(warped)
    labels: dict[str, dict[str, Any]] = {
        str(label): _compare(here[label], there[label], warped[here[label].box] == label, spacing)
        if label in here and label in there
        else dict.fromkeys(_MEASURES) | {"dice": 0.0}
        for label in ids
    }
    return with_means(labels)


def with_means(labels: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """What `overlap_metrics` gives, from the scores of each label."""
    means = {}
    for measure in _MEASURES:
        values = [scores[measure] for scores in labels.values() if scores[measure] is not None]
        means[measure] = sum(values) / len(values) if values else None
    return {**means, "labels": labels}


def _compare(first: Region, second: Region, second_in_first_box: np.ndarray, spacing: np.ndarray) -> dict[str, Any]:
    a, b = (cKDTree(one.surface() * spacing, 32, compact_nodes=False, balanced_tree=False) for one in (first, second))
    distances = (to.query(source.data, workers=-1)[0] for source, to in ((a, b), (b, a)))
    return {
        "dice": float(2 * np.count_nonzero(first.mask & second_in_first_box) / (first.size + second.size)),
        "hd95_mm": float(max(np.percentile(values, 95) for values in distances)),
        "centroid_mm": float(np.linalg.norm((first.centroid() - second.centroid()) * spacing)),
    }
