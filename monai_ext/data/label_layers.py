"""A pair's labels as layers, because the segments of a 3D Slicer file can overlap, and can share a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from monai_ext.geometry import Scan
from monai_ext.io import read_labels
from monai_ext.io.channels import read_channels
from monai_ext.io.label_names import LabelName
from monai_ext.io.segments import Segment, is_segmentation_name, list_segments


@dataclass(frozen=True, eq=False)
class LabelLayers:
    """Label maps on one grid, among which no id occurs twice, and the ids' names."""

    layers: list[Scan]
    names: dict[int, LabelName]

    @classmethod
    def read(cls, path: Path | None, to_match: LabelLayers | None = None) -> LabelLayers | None:
        """`None` unless it is a `.seg.nrrd` file. A segment with the name of one in `to_match` gets that one's id."""
        if path is None or not is_segmentation_name(path):
            return None
        scans, layout = read_channels(path)
        scans = [read_labels(scan) for scan in scans]
        segments = list_segments(layout.segments, len(scans), str(path))
        if not segments and len(scans) == 1:
            return None
        described = {(segment.layer, segment.value) for segment in segments}
        present = [(layer, int(value)) for layer, scan in enumerate(scans) for value in _sizes(scan)]
        segments += [Segment(*place, LabelName("")) for place in present if place not in described]
        ids = _ids(segments, to_match or cls([], {}), len(scans))
        dtype = np.result_type(scans[0].array.dtype, np.min_scalar_type(max(ids, default=0)))
        layers = [replace(scan, array=np.zeros_like(scan.array, dtype)) for scan in scans]
        for key, (layer, value, _) in zip(ids, segments, strict=True):
            layers[layer].array[scans[layer].array == value] = key
        return cls(layers, {key: one.label for key, one in zip(ids, segments, strict=True) if one.label.name})

    def flattened(self) -> Scan:
        """One label map, in which the smaller of two overlapping segments shows."""
        if len(self.layers) == 1:
            return self.layers[0]
        found = ((size, key, scan) for scan in self.layers for key, size in _sizes(scan).items())
        array = np.zeros_like(self.layers[0].array)
        for _, key, scan in sorted(found, key=lambda entry: -entry[0]):
            array[scan.array == key] = key
        return replace(self.layers[0], array=array)


def _ids(segments: list[Segment], other: LabelLayers, layers: int) -> list[int]:
    """A segment without a namesake keeps its value if that is free, and is otherwise numbered after the highest."""
    theirs, own = _by_name(other.names), _by_name(dict(enumerate(segment.label for segment in segments)))
    ids = {place: theirs[name] for name, place in own.items() if name in theirs}
    # Once there are layers, an equal value is no sign of the same organ.
    reserved = other.names if max(layers, len(other.layers)) > 1 else {}
    highest = max([0, *other.names, *(segment.value for segment in segments)])
    for place, segment in enumerate(segments):
        if place not in ids:
            is_free = segment.value not in (*ids.values(), *reserved)
            ids[place] = segment.value if is_free else (highest := highest + 1)
    return [ids[place] for place in range(len(segments))]


def _by_name(names: Mapping[int, LabelName]) -> dict[str, int]:
    """The names that occur once, in any letter case."""
    folded = {key: label.name.casefold() for key, label in names.items() if label.name}
    counts = Counter(folded.values())
    return {name: key for key, name in folded.items() if counts[name] == 1}


def _sizes(labels: Scan) -> dict[int, int]:
    return dict(zip(*np.unique(labels.array[labels.array != 0], return_counts=True), strict=True))
