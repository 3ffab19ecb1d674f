"""Everything that is given for one pair, read and checked before any work starts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_ext.data.landmarks import read_landmarks
from monai_ext.errors import InputError
from monai_ext.geometry import Scan
from monai_ext.io import read_labels, read_scan


@dataclass(frozen=True, eq=False)
class PairInputs:
    """Two scans and what belongs to them. `landmarks` are the fixed and the moving `(N, 3)` in LPS millimeters."""

    fixed: Scan
    moving: Scan
    fixed_label: Scan | None = None
    moving_label: Scan | None = None
    fixed_mask: Scan | None = None
    moving_mask: Scan | None = None
    landmarks: tuple[np.ndarray, np.ndarray] | None = None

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
    ) -> PairInputs:
        """Each image is anything that `read_scan` accepts, and the landmarks are tables or arrays."""
        if (fixed_landmarks is None) != (moving_landmarks is None):
            raise InputError("--fixed_landmarks and --moving_landmarks go together")
        fixed = read_scan(fixed, "fixed image", fixed_series, fixed_volume, "--fixed_")
        moving = read_scan(moving, "moving image", moving_series, moving_volume, "--moving_")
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
        )


def _labels_of(scan: Scan, source: Any, role: str) -> Scan | None:
    if source is None:
        return None
    labels = read_labels(source, role)
    if not labels.grid.overlaps(scan.grid):
        raise InputError(f"{labels.name}: its header places it outside {scan.name}")
    return labels
