"""The contents of `metrics.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from monai_ext.data import Scan
from monai_ext.fields import resize_field, shrunk_shape
from monai_ext.metrics import overlap_metrics, similarity_metrics
from monai_ext.registration import Registration
from monai_ext.transforms import Volume

_SIMILARITY_VOXELS = 1_000_000


def score_similarity(registration: Registration, fixed_mask: Scan | None, moving_mask: Scan | None) -> dict[str, Any]:
    """Similarity as the headers place the scans and after registration, where both hold data."""
    grid = registration.fixed.grid
    grid = grid.resized(shrunk_shape(grid.shape, max(1, np.cbrt(np.prod(grid.shape) / _SIMILARITY_VOXELS))))
    fixed, fixed_weight = Volume.from_scan(registration.fixed, fixed_mask).resampled(grid)
    moving = Volume.from_scan(registration.moving, moving_mask)
    field = resize_field(registration.field, grid.shape)
    scores = {}
    for stage, displacement in (("before", None), ("after", field)):
        image, weight = moving.resampled(grid, displacement)
        scores[stage] = similarity_metrics(fixed, image, fixed_weight * weight > 0.5)
    return scores


def score_labels(fixed_label: Scan, moving_label: Scan, warped_label: Scan) -> dict[str, Any]:
    """Overlap on the fixed image's grid, over the labels other than 0 that both maps hold."""
    grid = warped_label.grid
    ids = [int(label) for label in np.intersect1d(np.unique(fixed_label.array), np.unique(moving_label.array)) if label]
    target = fixed_label.resampled(grid, nearest=True)
    return {
        "before": overlap_metrics(target, moving_label.resampled(grid, nearest=True), ids, grid.spacing),
        "after": overlap_metrics(target, warped_label.array, ids, grid.spacing),
    }


def score_landmarks(registration: Registration, fixed: np.ndarray, moving: np.ndarray) -> dict[str, Any]:
    """Target registration error of `(N, 3)` corresponding points in LPS millimeters."""
    scores = {}
    for stage, points in (("before", fixed), ("after", registration.map_points(fixed))):
        errors = np.linalg.norm(points - moving, axis=1)
        scores[stage] = {"tre_mm": float(errors.mean()), "max_mm": float(errors.max()), "each_mm": errors.tolist()}
    return scores
