"""Everything that is given for one pair, read and checked before any work starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_ext.data.landmarks import read_landmarks
from monai_ext.errors import InputError
from monai_ext.geometry import Scan
from monai_ext.io import read_labels, read_scan


@dataclass(frozen=True, eq=False)
class PairInputs:
    """Two scans and what belongs to them.

    `landmarks` are the fixed and the moving `(N, 3)` in LPS millimeters. Each of `channels` is a further fixed and
    moving image.
    """

    fixed: Scan
    moving: Scan
    fixed_label: Scan | None = None
    moving_label: Scan | None = None
    fixed_mask: Scan | None = None
    moving_mask: Scan | None = None
    landmarks: tuple[np.ndarray, np.ndarray] | None = None
    channels: Sequence[tuple[Scan, Scan]] = ()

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
    ) -> PairInputs:
        """Each image is anything that `read_scan` accepts, and the landmarks are tables or arrays."""
        if (fixed_landmarks is None) != (moving_landmarks is None):
            raise InputError("--fixed_landmarks and --moving_landmarks go together")
        fixed = read_scan(fixed, "fixed image", fixed_series, fixed_volume, "--fixed_")
        moving = read_scan(moving, "moving image", moving_series, moving_volume, "--moving_")
        if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in channels):
            raise InputError("channels must be a list of pairs, each with a fixed and a moving image")
        landmarks = None
        if fixed_landmarks is not None:
            landmarks = read_landmarks((fixed_landmarks, moving_landmarks), (fixed, moving))
        return cls(
            fixed,
            moving,
            _labels_of(fixed, fixed_label, "fixed label map"),
            _labels_of(moving, moving_label, "moving label map"),
            None if fixed_mask is None else read_scan(fixed_mask, "fixed mask"),
            None if moving_mask is None else read_scan(moving_mask, "moving mask"),
            landmarks,
            [(_channel_of(fixed, here, "fixed"), _channel_of(moving, there, "moving")) for here, there in channels],
        )


def _labels_of(scan: Scan, source: Any, role: str) -> Scan | None:
    return None if source is None else _beside(scan, read_labels(source, role))


def _channel_of(scan: Scan, source: Any, side: str) -> Scan:
    return _beside(scan, read_scan(source, f"further {side} channel"))


def _beside(scan: Scan, other: Scan) -> Scan:
    if not other.grid.overlaps(scan.grid):
        raise InputError(f"{other.name}: its header places it outside {scan.name}")
    return other
