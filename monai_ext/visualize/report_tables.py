"""A report's tables: the whole result, and each label, worst first."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from monai_ext.visualize.pages import number, table, text
from monai_ext.visualize.report_labels import ShownLabel

_STAGES = ("before", "after")
_MEASURES = (
    ("overlap", "dice", "Dice", 3),
    ("overlap", "hd95_mm", "HD95, mm", 1),
    ("landmarks", "tre_mm", "Landmark error, mm", 2),
    ("similarity", "lncc", "Local correlation", 3),
    ("similarity", "nmi", "Normalized mutual information", 3),
)
_OVERLAPS = {
    "Dice before": ("before", "dice", 3),
    "Dice after": ("after", "dice", 3),
    "HD95 before, mm": ("before", "hd95_mm", 1),
    "HD95 after, mm": ("after", "hd95_mm", 1),
}
_VOLUMES = {
    "moving_ml": "Moving, ml",
    "change_ml": "Change, ml",
    "change_percent": "Change, %",
    "fixed_ml": "Fixed outline, ml",
    "outlined_change_percent": "Change by the outlines, %",
}


def metric_tables(metrics: dict[str, Any], labels: Sequence[ShownLabel]) -> str:
    by_id = {str(label.id): label for label in labels}
    return _measures(metrics) + _overlaps(metrics, by_id) + _volumes(metrics, by_id)


def _measures(metrics: dict[str, Any]) -> str:
    rows = [
        [title, *(number(metrics[group][stage][key], digits) for stage in _STAGES)]
        for group, key, title, digits in _MEASURES
        if group in metrics
    ]
    rows += [
        ["Folded voxels, %", "", number(metrics["folded_percent"], 3)],
        ["SDlogJ", "", number(metrics["sdlogj"], 3)],
    ]
    return _section("measures", "The whole pair", table(["Measure", "Before", "After"], rows, "figures"))


def _overlaps(metrics: dict[str, Any], labels: Mapping[str, ShownLabel]) -> str:
    scores = {stage: metrics.get("overlap", {}).get(stage, {}).get("labels", {}) for stage in _STAGES}
    rows = [
        [_label(key, labels), *(number(scores[stage][key][name], digits) for stage, name, digits in _OVERLAPS.values())]
        for key in sorted(scores["after"], key=lambda key: scores["after"][key]["dice"])
    ]
    return _label_section("overlaps", "Overlap of each label, worst first", list(_OVERLAPS), rows)


def _volumes(metrics: dict[str, Any], labels: Mapping[str, ShownLabel]) -> str:
    changes = metrics.get("volume_change", {})
    columns = [name for name in _VOLUMES if any(name in change for change in changes.values())]
    rows = [
        [_label(key, labels), *(number(changes[key].get(name), 2 if name.endswith("ml") else 1) for name in columns)]
        for key in sorted(changes, key=lambda key: -_size_of_change(changes[key]["change_percent"]))
    ]
    return _label_section("volumes", "Volume of each label, most changed first", [_VOLUMES[n] for n in columns], rows)


def _size_of_change(percent: float | None) -> float:
    """Halving counts as much as doubling, and a label that was lost or folded counts most."""
    return math.inf if percent is None or percent <= -100 else abs(math.log1p(percent / 100))


def _label(key: str, labels: Mapping[str, ShownLabel]) -> str:
    if key not in labels:
        return text(key)
    label = labels[key]
    hint = f"Show label {key}" if label.place else f"Label {key} lies outside the pictures"
    return (
        f"<button data-label='{key}' title='{hint}'{'' if label.place else ' disabled'}>"
        f"<i style='background:{text(label.color)}'></i>{text(label.name)}</button>"
    )


def _label_section(name: str, summary: str, titles: list[str], rows: list[list[str]]) -> str:
    return _section(name, summary, table(["Label", *titles], rows, "figures sortable")) if rows else ""


def _section(name: str, summary: str, contents: str) -> str:
    return f"<details id='{name}' open><summary>{summary}</summary>{contents}</details>"
