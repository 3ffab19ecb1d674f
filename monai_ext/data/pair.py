"""Everything that is given for one pair, read and checked before any work starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_ext.data.label_layers import LabelLayers, has_segments
from monai_ext.data.landmarks import read_landmarks
from monai_ext.errors import InputError
from monai_ext.geometry import Scan
from monai_ext.io import read_labels, read_scan
from monai_ext.io.dicom.files import STRUCTURES, find_object
from monai_ext.io.label_names import LabelName
from monai_ext.io.reading import read_mask


@dataclass(frozen=True, eq=False)
class PairInputs:
    """Two scans and what belongs to them.

    `landmarks` are the fixed and the moving `(N, 3)` in LPS millimeters. Each of `channels` is a further fixed and
    moving image. Labels that were segments or structures also come whole as `fixed_layers` and `moving_layers`, with
    their `names`.
    """

    fixed: Scan
    moving: Scan
    fixed_label: Scan | None = None
    moving_label: Scan | None = None
    fixed_mask: Scan | None = None
    moving_mask: Scan | None = None
    landmarks: tuple[np.ndarray, np.ndarray] | None = None
    channels: Sequence[tuple[Scan, Scan]] = ()
    fixed_layers: Sequence[Scan] = ()
    moving_layers: Sequence[Scan] = ()
    names: Mapping[int, LabelName] = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        fixed: Any,
        moving: Any,
        fixed_label: Any = None,
        moving_label: Any = None,
        fixed_mask: Any = None,
        moving_mask: Any = None,
        fixed_landmarks: Any = None,
        moving_landmarks: Any = None,
        fixed_series: int | None = None,
        moving_series: int | None = None,
        fixed_volume: int | None = None,
        moving_volume: int | None = None,
        channels: Sequence[tuple[Any, Any]] = (),
        names: Mapping[int, LabelName] | None = None,
    ) -> PairInputs:
        """Each image is anything that `read_scan` accepts, and the landmarks are tables or arrays.

        Labels and masks can be an RTSTRUCT or a SEG too. `names` are those of the labels' ids.
        """
        if (fixed_landmarks is None) != (moving_landmarks is None):
            raise InputError("--fixed_landmarks and --moving_landmarks go together")
        fixed = read_scan(fixed, "fixed image", fixed_series, fixed_volume, "--fixed_")
        moving = read_scan(moving, "moving image", moving_series, moving_volume, "--moving_")
        if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in channels):
            raise InputError("channels must be a list of pairs, each with a fixed and a moving image")
        landmarks = None
        if fixed_landmarks is not None:
            landmarks = read_landmarks((fixed_landmarks, moving_landmarks), (fixed, moving))
        here, there = _layers((fixed_label, moving_label), (fixed, moving), dict(names or {}))
        return cls(
            fixed,
            moving,
            _labels_of(fixed, here.flattened() if here else fixed_label, "fixed label map"),
            _labels_of(moving, there.flattened() if there else moving_label, "moving label map"),
            None if fixed_mask is None else read_mask(fixed_mask, "fixed mask", fixed),
            None if moving_mask is None else read_mask(moving_mask, "moving mask", moving),
            landmarks,
            [(_channel_of(fixed, one, "fixed"), _channel_of(moving, other, "moving")) for one, other in channels],
            here.layers if here else (),
            there.layers if there else (),
            {**(here.names if here else {}), **(there.names if there else {}), **(names or {})},
        )


def _layers(
    sources: Sequence[Any], scans: Sequence[Scan], names: dict[int, LabelName]
) -> tuple[LabelLayers | None, LabelLayers | None]:
    """The fixed and the moving ones, matched by name. DICOM structures are matched with a label map by its `names`."""
    by_names = []
    for own, other in (sources, sources[::-1]):
        is_beside_a_map = names and other is not None and not has_segments(other) and find_object(own, STRUCTURES)
        by_names.append(LabelLayers([], names) if is_beside_a_map else None)
    moving = LabelLayers.read(sources[1], by_names[1], scans[1])
    return LabelLayers.read(sources[0], moving or by_names[0], scans[0]), moving


def _labels_of(scan: Scan, source: Any, role: str) -> Scan | None:
    return None if source is None else _beside(scan, read_labels(source, role))


def _channel_of(scan: Scan, source: Any, side: str) -> Scan:
    return _beside(scan, read_scan(source, f"further {side} channel"))


def _beside(scan: Scan, other: Scan) -> Scan:
    if not other.grid.overlaps(scan.grid):
        raise InputError(f"{other.name}: its header places it outside {scan.name}")
    return other
