"""What a data set's scans are like."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monai_ext.data.listing import Entry
from monai_ext.geometry import Grid
from monai_ext.geometry.air import is_ct
from monai_ext.io import read_grid, read_scan
from monai_ext.metrics.regions import label_regions
from monai_ext.training.split import group_by_subject, kind_of_pairs
from monai_ext.training.subjects import read_label_map

_SAMPLES, _SAMPLED_SCANS = 20_000, 16
_FIRST_NAMED_ID = 2**32
"""See `LabelLayers.ids_by_name`."""


class _Labeled(NamedTuple):
    ids: list[int]
    extent: np.ndarray


class Survey:
    """Facts about the scans of a training, each read when it is first needed. None of them names a scan or a patient.

    Sizes are in millimeters, along the axes nearest to right, anterior and superior.
    """

    def __init__(self, training: Sequence[Entry], validation: Sequence[Entry]) -> None:
        self.training, self.validation = list(training), list(validation)
        self.entries = list({entry["image"]: entry for entry in (*training, *validation)}.values())
        self.labeled = [entry for entry in training if entry.get("label")]

    @cached_property
    def pairs(self) -> str:
        """`"visits"` or `"subjects"`."""
        return kind_of_pairs(self.entries)

    @cached_property
    def grids(self) -> list[Grid]:
        return [read_grid(entry["image"]).canonical() for entry in self.entries]

    @property
    def spacings(self) -> np.ndarray:
        """`(N, 3)`: each scan's voxel size."""
        return np.array([grid.spacing for grid in self.grids])

    @property
    def extent(self) -> np.ndarray:
        """Of the median scan; 0 without any."""
        return np.asarray(np.median([grid.spacing * grid.shape for grid in self.grids] or np.zeros((1, 3)), axis=0))

    @property
    def label_ids(self) -> list[int]:
        """Those in the training scans."""
        return sorted({label for one in self._labels for label in one.ids})

    @property
    def label_extent(self) -> np.ndarray:
        """Of the box around all labels of a scan, at the median; without labels, that of the scan."""
        return np.asarray(np.median([one.extent for one in self._labels], axis=0)) if self._labels else self.extent

    @cached_property
    def is_ct(self) -> bool:
        """Whether every scan is in Hounsfield units."""
        return bool(self.entries) and all(is_ct(read_scan(entry["image"]).array) for entry in self.entries)

    def labeled_values(self) -> np.ndarray:
        """A sample of the images' values inside their labels."""
        values = []
        for entry in self.labeled[:: 1 + len(self.labeled) // _SAMPLED_SCANS]:
            scan = read_scan(entry["image"])
            labels, _ = read_label_map(entry["label"], scan)
            values.append(_some(scan.array[labels.resampled(scan.grid, nearest=True) != 0]))
        return np.concatenate(values)

    def summary(self) -> dict[str, Any]:
        """For a bundle's metadata."""
        return {
            "training_scans": len(self.training),
            "training_subjects": self._subjects_among(self.training),
            "labeled_training_scans": len(self.labeled),
            "validation_scans": len(self.validation),
            "validation_subjects": self._subjects_among(self.validation),
            "pairs": self.pairs,
            "label_ids": [label for label in self.label_ids if label < _FIRST_NAMED_ID],
            "named_structures": sum(label >= _FIRST_NAMED_ID for label in self.label_ids),
            "hounsfield_units": self.is_ct,
            "median_spacing_mm": np.median(self.spacings, axis=0).round(2).tolist(),
            "median_extent_mm": self.extent.round().tolist(),
        }

    def sentences(self) -> list[str]:
        """The `summary` in words."""
        facts = self.summary()
        spacing, extent = (" x ".join(f"{size:g}" for size in facts[f"median_{n}_mm"]) for n in ("spacing", "extent"))
        kinds = [f"the ids {_spans(facts['label_ids'])}"] if facts["label_ids"] else []
        kinds += [f"{facts['named_structures']} named structures"] if facts["named_structures"] else []
        labels = f"{len(self.labeled)} of the training scans have labels, with {' and '.join(kinds)}."
        overlap = ", which also train" if len(self.entries) < len(self.training) + len(self.validation) else ""
        return [
            f"Training has {len(self.training)} scans of {facts['training_subjects']} subjects, "
            f"and validation {len(self.validation)} of {facts['validation_subjects']}{overlap}.",
            "Pairs are visits of one subject." if self.pairs == "visits" else "Pairs are of different subjects.",
            labels if self.labeled else "No training scan has labels.",
            f"The median scan covers {extent} mm with voxels of {spacing} mm.",
            "The values are Hounsfield units." if self.is_ct else "The values are not all Hounsfield units.",
        ]

    def _subjects_among(self, entries: list[Entry]) -> int:
        images = {entry["image"] for entry in entries}
        return sum(any(scan["image"] in images for scan in scans) for scans in group_by_subject(self.entries))

    @cached_property
    def _labels(self) -> list[_Labeled]:
        found = []
        for entry in self.labeled:
            labels, by_name = read_label_map(entry["label"], entry["image"])
            if regions := label_regions(labels.array):  # `SubjectDataset` refuses an empty map.
                spans = np.array([[(span.start, span.stop) for span in one.box] for one in regions.values()])
                box = labels.grid.box(spans[..., 0].min(0), spans[..., 1].max(0)).canonical()
                ids = [by_name[label] if by_name else label for label in regions]
                found.append(_Labeled(ids, box.spacing * box.shape))
        return found


def _some(values: np.ndarray) -> np.ndarray:
    """Finite ones, drawn at random because a stride can fall in step with the rows."""
    flat = values.ravel("K")
    drawn = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLES)] if flat.size > _SAMPLES else flat
    return np.asarray(drawn[np.isfinite(drawn)], np.float64)


def _spans(ids: list[int]) -> str:
    runs = np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
