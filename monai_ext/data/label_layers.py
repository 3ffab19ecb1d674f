"""A pair's labels as layers, because segments and structures can overlap, and can share a value."""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monai_ext.geometry import Scan
from monai_ext.io import read_labels
from monai_ext.io.channels import read_layers
from monai_ext.io.dicom.files import STRUCTURES, find_object
from monai_ext.io.dicom.structure_set import unnamed
from monai_ext.io.label_names import LabelName
from monai_ext.io.segments import Segment, flattened, is_segmentation_name, label_sizes, list_segments


@dataclass(frozen=True, eq=False)
class LabelLayers:
    """Label maps on one grid, among which no id occurs twice, and the ids' names.

    `is_dicom` says that they are an RTSTRUCT's or a SEG's, whose numbers mean nothing beyond their file.
    """

    layers: list[Scan]
    names: dict[int, LabelName]
    is_dicom: bool = False

    @classmethod
    def read(cls, path: Any, to_match: LabelLayers | None = None, scan: Scan | None = None) -> LabelLayers | None:
        """`None` unless it is a `.seg.nrrd` file, an RTSTRUCT or a SEG.

        A segment with the name of one in `to_match` gets that one's id. DICOM structures are checked against the
        `scan` that they belong to, and get its grid.
        """
        if not has_segments(path):
            return None
        scans, layout = read_layers(path, scan)
        is_dicom = layout.structures is not None
        scans = [read_labels(one) for one in scans]
        segments = list_segments(layout.segments, len(scans), str(path))
        if not segments and len(scans) == 1:
            return None
        described = {(segment.layer, segment.value) for segment in segments}
        present = [(layer, int(value)) for layer, one in enumerate(scans) for value in label_sizes(one)]
        segments += [Segment(*place, LabelName("")) for place in present if place not in described]
        ids = _ids(segments, to_match or cls([], {}), is_dicom or len(scans) > 1)
        dtype = np.result_type(scans[0].array.dtype, np.min_scalar_type(max(ids, default=0)))
        layers = [replace(one, array=np.zeros_like(one.array, dtype)) for one in scans]
        for key, (layer, value, _) in zip(ids, segments, strict=True):
            layers[layer].array[scans[layer].array == value] = key
        return cls(layers, {key: one.label for key, one in zip(ids, segments, strict=True) if one.label.name}, is_dicom)

    def flattened(self) -> Scan:
        """One label map, in which the smaller of two overlapping segments shows."""
        return flattened(self.layers)

    def ids_by_name(self) -> dict[int, int]:
        """For each id, one that depends on its name alone, and so is the same in every file of a data set."""
        return {
            key: key if label.name == unnamed(key) else 2**32 + zlib.crc32(label.name.casefold().encode())
            for key, label in self.names.items()
        }


def has_segments(source: Any) -> bool:
    """Whether it is a file of named segments rather than a label map."""
    return isinstance(source, (str, os.PathLike)) and (
        is_segmentation_name(str(source)) or find_object(source, STRUCTURES) is not None
    )


def _ids(segments: list[Segment], other: LabelLayers, by_name_only: bool) -> list[int]:
    """A segment without a namesake keeps its value if that is free, and is otherwise numbered after the highest."""
    theirs, own = _by_name(other.names), _by_name(dict(enumerate(segment.label for segment in segments)))
    ids = {place: theirs[name] for name, place in own.items() if name in theirs}
    # With layers, or in DICOM, an equal value is no sign of the same organ.
    reserved = other.names if by_name_only or other.is_dicom or len(other.layers) > 1 else {}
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
