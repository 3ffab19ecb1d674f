"""The contents of `metrics.json`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from monai_ext.data import PairInputs
from monai_ext.geometry import Scan
from monai_ext.metrics import deformation_metrics, overlap_metrics, similarity_metrics
from monai_ext.metrics.overlap import with_means
from monai_ext.metrics.regions import label_regions
from monai_ext.results.registration import Registration
from monai_ext.results.verdict import doubts_from_truth
from monai_ext.results.volume_change import close_ups, volume_changes
from monai_ext.results.warped_pair import WarpedPair


def score_registration(
    registration: Registration,
    inputs: PairInputs,
    fixed_layers: Sequence[Scan] = (),
    moving_layers: Sequence[Scan] = (),
    interpolation: str | None = None,
) -> tuple[dict[str, Any], Scan | None]:
    """Return the metrics, and the moving labels, if there are any, warped with that `interpolation`.

    Layers of labels that overlap are scored in place of the label map of `inputs`.
    """
    determinant = registration.determinant()
    metrics: dict[str, Any] = {
        "notes": registration.notes(),
        "turn_degrees": registration.evidence.turn_degrees if registration.evidence else None,
        "similarity": score_similarity(registration.warped_pair),
        **deformation_metrics(determinant),
    }
    if inputs.landmarks:
        metrics["landmarks"] = score_landmarks(registration, *inputs.landmarks)
    warped = None
    if inputs.moving_label:
        targets = fixed_layers or inputs.fixed_layers or [*filter(None, [inputs.fixed_label])]
        sources = moving_layers or inputs.moving_layers or [inputs.moving_label]
        carried = {
            one: Scan(registration.warp_labels(one, interpolation=interpolation), inputs.fixed.grid, "warped labels")
            for one in {inputs.moving_label, *sources}
        }
        warped, metrics["volume_change"] = carried[inputs.moving_label], {}
        for one in sources:
            bodies = close_ups(registration, one)
            metrics["volume_change"] |= volume_changes(one, carried[one], determinant, bodies, targets)
        if targets:
            metrics["overlap"] = _joined([score_labels(to, one, carried[one]) for to in targets for one in sources])
    doubts = registration.doubts() + doubts_from_truth(metrics, float(inputs.fixed.grid.spacing.max()))
    return {"verdict": "doubtful" if doubts else "plausible", "doubts": doubts} | metrics, warped


def as_row(metrics: dict[str, Any]) -> dict[str, Any]:
    """The metrics as one row of a table."""
    row = {"verdict": metrics["verdict"], "note": " ".join(metrics["doubts"] + metrics.get("notes", []))}
    for group in ("overlap", "landmarks", "similarity"):
        for stage, suffix in (("after", ""), ("before", "_before")):
            scores = metrics.get(group, {}).get(stage, {})
            row |= {name + suffix: value for name, value in scores.items() if not isinstance(value, (dict, list))}
    row |= {name: metrics[name] for name in ("folded_percent", "sdlogj")}
    labels = metrics.get("overlap", {}).get("after", {}).get("labels", {})
    row |= {f"dice_label_{label}": scores["dice"] for label, scores in labels.items()}
    return row | {
        f"change_percent_{key}": one["change_percent"] for key, one in metrics.get("volume_change", {}).items()
    }


def score_similarity(pair: WarpedPair) -> dict[str, Any]:
    """Similarity as the headers place the scans and after registration, where both hold data."""
    return {
        stage: similarity_metrics(pair.fixed.image, moving.image, pair.fixed.mask * moving.mask > 0.5)
        for stage, moving in (("before", pair.unwarped), ("after", pair.warped))
    }


def score_labels(fixed_label: Scan, moving_label: Scan, warped_label: Scan) -> dict[str, Any]:
    """Overlap on the fixed image's grid, over the labels other than 0 that both maps hold."""
    grid = warped_label.grid
    ids = sorted(label_regions(fixed_label.array).keys() & label_regions(moving_label.array).keys())
    target = fixed_label.resampled(grid, nearest=True)
    return {
        "before": overlap_metrics(target, moving_label.resampled(grid, nearest=True), ids, grid.spacing),
        "after": overlap_metrics(target, warped_label.array, ids, grid.spacing),
    }


def _joined(overlaps: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        stage: with_means({key: scores for one in overlaps for key, scores in one[stage]["labels"].items()})
        for stage in ("before", "after")
    }


def score_landmarks(registration: Registration, fixed: np.ndarray, moving: np.ndarray) -> dict[str, Any]:
    """Target registration error of `(N, 3)` corresponding points in LPS millimeters."""
    scores = {}
    for stage, points in (("before", fixed), ("after", registration.map_points(fixed))):
        errors = np.linalg.norm(points - moving, axis=1)
        scores[stage] = {"tre_mm": float(errors.mean()), "max_mm": float(errors.max()), "each_mm": errors.tolist()}
    return scores
