"""An image on its way through a transform, to an array, a nibabel image or a file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Scan, SpatialTransform
from monai_ext.geometry.air import surrounding_value
from monai_ext.io.channels import Channels
from monai_ext.io.image_writing import write_channels
from monai_ext.io.layout import Layout
from monai_ext.io.nifti import nifti_header
from monai_ext.io.reading import read_labels
from monai_ext.options import IMAGE_INTERPOLATIONS, LABEL_INTERPOLATIONS, check_choice, fill_value


@dataclass(frozen=True, eq=False)
class Warping:
    """The `scans` of the moving space, each with its value in `fills` for what lies outside it."""

    transform: SpatialTransform
    scans: list[Scan]
    layout: Layout
    dtype: np.dtype
    interpolation: str
    fills: list[float]

    @classmethod
    def of(
        cls, transform: SpatialTransform, image: Channels, labels: bool, interpolation: str | None, fill: Any
    ) -> Warping:
        """Check a user's choices, and make those that were left open."""
        choices = LABEL_INTERPOLATIONS if labels else IMAGE_INTERPOLATIONS
        interpolation = choices[0] if interpolation is None else interpolation
        check_choice("interpolation", interpolation, choices)
        scans = [read_labels(scan) for scan in image.scans] if labels else image.scans
        layout = image.layout if labels else replace(image.layout, segments={})
        dtype = scans[0].array.dtype if labels else np.dtype(np.float32)
        if fill is None and not labels and not layout.intent and not is_dose(image):
            fills = [surrounding_value(scan.array) for scan in scans]
        else:
            fills = [fill_of_type(0 if fill is None else fill_value(fill), dtype)] * len(scans)
        return cls(transform, scans, layout, dtype, interpolation, fills)

    def array(self) -> np.ndarray:
        """`(I, J, K)` on the fixed grid, with a last axis if there are several channels."""
        arrays = [self.transform.fixed_grid.joined(slabs, self.dtype) for slabs in self._channels()]
        return np.stack(arrays, axis=-1) if len(arrays) > 1 else arrays[0]

    def as_nibabel(self) -> nibabel.Nifti1Image:
        grid, extra_shape = self.transform.fixed_grid, self.layout.nifti_shape(len(self.scans))
        header = nifti_header(self.dtype, grid, extra_shape, seconds=self.layout.seconds)
        header["intent_code"] = self.layout.intent
        return nibabel.Nifti1Image(self.array().reshape(*grid.shape, *extra_shape), grid.affine, header)

    def write(self, path: Path) -> None:
        write_channels(path, self._channels(), self.dtype, self.transform.fixed_grid, self.layout)

    def _channels(self) -> list[Iterator[np.ndarray]]:
        return [self._slabs(scan, fill) for scan, fill in zip(self.scans, self.fills, strict=True)]

    def _slabs(self, scan: Scan, fill: float) -> Iterator[np.ndarray]:
        if self.interpolation == "nearest":  # It keeps the type, which has to hold the fill.
            scan = replace(scan, array=scan.array.astype(self.dtype, copy=False))
        yield from self.transform.pull(scan, self.interpolation, fill)


def is_dose(image: Channels) -> bool:
    return bool(image.scans[0].dicom and image.scans[0].dicom.is_dose)


def fill_of_type(fill: float, dtype: np.dtype) -> Any:
    """Refuse a fill that an array of whole numbers cannot hold."""
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (float(fill).is_integer() and low <= fill <= high):
            raise InputError(f"--fill {fill:g} does not fit labels of the type {dtype}")
    return dtype.type(fill)
