"""What a header says of an image's space."""

from __future__ import annotations

from typing import NamedTuple

from monai_ext.geometry import Grid
from monai_ext.geometry.slices import Slices
from monai_ext.io.dicom.series import DicomSeries


class Place(NamedTuple):
    """A `Scan` without its voxels."""

    name: str
    grid: Grid
    slices: Slices | None = None
    dicom: DicomSeries | None = None
    stated_frame: str = ""

    @property
    def frame_of_reference(self) -> str:
        """DICOM's UID of the space: that of its series, or else the `stated_frame`, which is empty if unknown."""
        return self.dicom.file.frame_of_reference if self.dicom else self.stated_frame

    def is_apart_from(self, frame_of_reference: str) -> bool:
        """Whether it is known to be in another space."""
        return "" not in (frame_of_reference, self.frame_of_reference) and frame_of_reference != self.frame_of_reference
