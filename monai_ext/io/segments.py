"""The header fields with which 3D Slicer describes the segments of a `.seg.nrrd` file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Grid, Scan
from monai_ext.io.label_names import LabelName, color_parts, hex_color

_OF_THE_OLD_GRID = ("Segmentation_ConversionParameters", "Segmentation_ReferenceImageExtentOffset")


class Segment(NamedTuple):
    """The voxels with one `value` in one `layer`. Segments of different layers can overlap, and share a value."""

    layer: int
    value: int
    label: LabelName


def is_segmentation_name(path: str | Path) -> bool:
    return Path(path).name.lower().endswith(".seg.nrrd")


def segment_fields(header: Any) -> dict[str, str]:
    """Those of a SimpleITK image or reader; none for any other kind of image."""
    keys = [key for key in header.GetMetaDataKeys() if re.match(r"Segment(\d+|ation)_", key)]
    return {key: header.GetMetaData(key) for key in keys}


def describe_segments(segments: Sequence[Segment]) -> dict[str, str]:
    """The fields that `list_segments` reads."""
    fields = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for number, (layer, value, label) in enumerate(segments):
        own = {"ID": f"Segment_{value}", "Name": label.name, "Layer": layer, "LabelValue": value, "Extent": ""}
        if label.color:
            own["Color"] = " ".join(f"{part / 255:.6g}" for part in color_parts(label.color))
        fields |= {f"Segment{number}_{key}": str(text) for key, text in own.items()}
    return fields


def fields_on(grid: Grid, fields: Mapping[str, str]) -> dict[str, str]:
    """The fields for a copy on another grid. Slicer crops each segment to its extent."""
    whole = " ".join(f"0 {size - 1}" for size in grid.shape)
    kept = {key: whole if key.endswith("_Extent") else fields[key] for key in fields if key not in _OF_THE_OLD_GRID}
    return kept and kept | {"Segmentation_ReferenceImageExtentOffset": "0 0 0"}


def list_segments(fields: Mapping[str, str], layers: int, source: str) -> list[Segment]:
    """In the file's order. Before Slicer 4.11, each had the value 1 in a layer of its own."""
    segments = []
    for number in sorted({int(found[1]) for key in fields if (found := re.match(r"Segment(\d+)_", key))}):
        own = {key.partition("_")[2]: value for key, value in fields.items() if key.startswith(f"Segment{number}_")}
        try:
            layer, value = int(own.get("Layer", min(number, layers - 1))), int(own.get("LabelValue", 1))
            color = hex_color([255 * float(part) for part in own["Color"].split()]) if "Color" in own else None
        except ValueError as error:
            raise InputError(f"{source}: the header of segment {number} is damaged ({error})") from error
        if not 0 <= layer < layers:
            raise InputError(f"{source}: segment {number} is in layer {layer}, which the file lacks")
        segments.append(Segment(layer, value, LabelName(own.get("Name") or f"Segment {number + 1}", color)))
    return segments


def flattened(layers: Sequence[Scan]) -> Scan:
    """One label map from layers without a common id. The smaller of two overlapping segments shows."""
    if len(layers) == 1:
        return layers[0]
    found = ((size, key, scan) for scan in layers for key, size in label_sizes(scan).items())
    array = np.zeros_like(layers[0].array)
    for _, key, scan in sorted(found, key=lambda entry: -entry[0]):
        array[scan.array == key] = key
    return replace(layers[0], array=array)


def label_sizes(labels: Scan) -> dict[int, int]:
    """The voxels of each id other than 0."""
    return dict(zip(*np.unique(labels.array[labels.array != 0], return_counts=True), strict=True))
