"""What an image holds for each voxel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_ext.io.dicom.structure_set import StructureSet

RAS_VECTORS, LPS_VECTORS = 1006, 1007
"""NIfTI's intent codes for displacements and for plain vectors, named as ITK reads them."""


@dataclass(frozen=True)
class Layout:
    """How to understand an image's channels, so that a warped copy is the same kind of image.

    Attributes:
        seconds: between the channels, if they are the volumes of a series.
        intent: `RAS_VECTORS` or `LPS_VECTORS` if they are the components of a vector or a color, and otherwise 0.
        segments: the header fields of a 3D Slicer segmentation, if they are its layers.
        structures: the RTSTRUCT or SEG that those layers were made from, if any.
    """

    seconds: float = 1.0
    intent: int = 0
    segments: Mapping[str, str] = field(default_factory=dict)
    structures: StructureSet | None = None

    def nifti_shape(self, channels: int) -> tuple[int, ...]:
        """The axes after the third."""
        return () if channels == 1 else (1, channels) if self.intent else (channels,)
