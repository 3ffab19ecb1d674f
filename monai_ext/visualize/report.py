"""The self-contained page that shows one registration."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from isal import isal_zlib
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.fields import jacobian_determinant, resize_field, shrunk_shape
from monai_ext.geometry import RAS_TO_LPS, Scan, Volume
from monai_ext.metrics.regions import label_regions
from monai_ext.results import Registration
from monai_ext.visualize.pages import asset, number, page, table, text

_MEASURES = (
    ("overlap", "dice", "Dice", 3),
    ("overlap", "hd95_mm", "HD95, mm", 1),
    ("landmarks", "tre_mm", "Landmark error, mm", 2),
    ("similarity", "lncc", "Local correlation", 3),
    ("similarity", "nmi", "Normalized mutual information", 3),
)
_VOLUMES = {
    "moving_ml": "Moving, ml",
    "change_ml": "Change, ml",
    "change_percent": "Change, %",
    "fixed_ml": "Fixed outline, ml",
    "outlined_change_percent": "Change by the outlines, %",
}


def write_report(
    path: Path,
    registration: Registration,
    metrics: dict[str, Any],
    fixed_label: Scan | None = None,
    moving_label: Scan | None = None,
    uncertainty: bool = False,
) -> None:
    """Write the verdict, a slice viewer and the `metrics`, as `score_registration` gives them."""
    names = " to ".join(text(Path(scan.name).name) for scan in (registration.moving, registration.fixed))
    doubts = "".join(f"<li>{text(doubt)}</li>" for doubt in metrics["doubts"])
    body = (
        f"<h1>{names}</h1><div class='verdict {metrics['verdict']}'><b>Verdict: {metrics['verdict']}</b>"
        + (f"<ul>{doubts}</ul>" if doubts else ". No check failed, which is no proof: look at the pictures.")
        + "".join(f"<p><b>Note:</b> {text(note)}</p>" for note in metrics["notes"])
        + f"</div>{asset('viewer.html')}{_metric_tables(metrics)}"
        + f"<script id='data' type='application/json'>{_data(registration, fixed_label, moving_label, uncertainty)}"
        + f"</script><script>{asset('viewer.js')}</script>"
    )
    path.write_text(page("Registration report", body), encoding="utf-8", errors="replace")


def _data(registration: Registration, fixed_label: Scan | None, moving_label: Scan | None, uncertainty: bool) -> str:
    pair = registration.warped_pair
    grid, field = pair.grid, pair.field.cpu()
    coarse = resize_field(field, shrunk_shape(grid.shape, 2))
    # The bytes 1 to 255 span a quarter to four times the volume, and 0 is a fold.
    determinant = jacobian_determinant(coarse)
    growth = (128 - 63.5 * determinant.clamp(min=1e-6).log2()).clamp(1, 255) * (determinant > 0)
    offsets = coarse * torch.tensor(np.divide(grid.shape, coarse.shape[2:])).float().view(3, 1, 1, 1)
    offsets = (offsets - offsets.mean((2, 3, 4), keepdim=True)) * 32
    volumes = {
        "fixed": _gray(pair.fixed),
        "before": _gray(pair.unwarped),
        "after": _gray(pair.warped),
        "growth": growth.round().byte(),
        "field": offsets.clamp(-32767, 32767).short(),
    }
    ids = np.array(
        sorted({key for labels in (fixed_label, moving_label) if labels for key in label_regions(labels.array)})
    )
    for name, labels, through in (
        ("fixed", fixed_label, None),
        ("before", moving_label, None),
        ("after", moving_label, field),
    ):
        if labels is not None:
            values = labels.resampled(grid, through, nearest=True)
            places = (np.searchsorted(ids, values) % 255 + 1) * (values != 0)
            volumes[f"{name}Labels"] = torch.from_numpy(places.astype(np.uint8))[None, None]
    largest = None
    if uncertainty:
        errors = registration.error_map[0].cpu()
        largest = float(errors.max()) + 1e-6
        volumes["uncertainty"] = (errors * (255 / largest)).byte()
    points = np.empty((0, 3)) if registration.driving_points is None else registration.driving_points
    labeled = volumes.get("fixedLabels", volumes.get("afterLabels", torch.zeros(1, 1, 1, 1, 1)))[0, 0].nonzero()
    data = {
        "start": (labeled.float().median(0).values if len(labeled) else torch.tensor(grid.shape) // 2).int().tolist(),
        "largestUncertainty": largest,
        "points": apply_affine(np.linalg.inv(RAS_TO_LPS @ grid.affine), points).round(1).tolist(),
        "volumes": {name: _packed(volume) for name, volume in volumes.items()},
    }
    return json.dumps(data, separators=(",", ":"))


def _gray(volume: Volume) -> Tensor:
    return (volume.image * (volume.mask > 0.5) * 255).byte().cpu()


def _packed(volume: Tensor) -> dict[str, Any]:
    packed = isal_zlib.compress(volume.contiguous().numpy().tobytes(), 1)
    return {"shape": volume.shape[2:], "bytes": base64.b64encode(packed).decode()}


def _metric_tables(metrics: dict[str, Any]) -> str:
    rows = [
        [title, *(number(metrics[group][stage][key], digits) for stage in ("before", "after"))]
        for group, key, title, digits in _MEASURES
        if group in metrics
    ]
    rows += [
        ["Folded voxels, %", "", number(metrics["folded_percent"], 3)],
        ["SDlogJ", "", number(metrics["sdlogj"], 3)],
    ]
    tables = table(["Measure", "Before", "After"], rows)
    label_rows = []
    for label, change in metrics.get("volume_change", {}).items():
        scores = (
            metrics.get("overlap", {}).get(stage, {}).get("labels", {}).get(label, {}) for stage in ("before", "after")
        )
        volumes = (number(change.get(key), 2 if key.endswith("ml") else 1) for key in _VOLUMES)
        label_rows.append([label, *(number(one.get("dice"), 3) for one in scores), *volumes])
    if label_rows:
        tables += table(["Label", "Dice before", "Dice after", *_VOLUMES.values()], label_rows)
    return f"<div class='tables'>{tables}</div>"
