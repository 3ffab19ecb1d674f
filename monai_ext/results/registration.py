"""The result of registering a pair."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from torch import Tensor

from monai_ext.geometry import Grid, Scan, SpatialTransform, Volume
from monai_ext.geometry.resampling import along_axes
from monai_ext.io import Displacement
from monai_ext.metrics.deformation import determinant_map
from monai_ext.results.evidence import Evidence
from monai_ext.results.uncertainty import error_map
from monai_ext.results.verdict import find_doubts
from monai_ext.results.warped_pair import WarpedPair


@dataclass(frozen=True, eq=False)
class Registration:
    """One transform that takes each point of the fixed scan to the same anatomy in the moving scan.

    Attributes:
        fixed: the fixed scan.
        moving: the moving scan.
        displacement: the transform, on the fixed scan's grid; to invert, compose or export.
        volumes: both scans as the pipeline prepared them.
        driving_points: `(N, 3)` in LPS millimeters: where the network searched, if it is of that kind.
        evidence: what was learned while choosing how to register the pair.
        close_up: registers again around a small box of the moving scan, and gives the way from there to the fixed one.
    """

    fixed: Scan
    moving: Scan
    displacement: Displacement
    volumes: tuple[Volume, Volume]
    driving_points: np.ndarray | None = None
    evidence: Evidence | None = None
    close_up: Callable[[Grid], SpatialTransform] | None = None

    @property
    def field(self) -> Tensor:
        """`(1, 3, I, J, K)` on the CPU, on the fixed scan's grid and in its voxels, affine part included.

        The fixed voxel x matches whatever the moving scan holds at the physical place of `x + field(x)`.
        """
        return self.displacement.field

    @property
    def affine(self) -> np.ndarray:
        """The affine part, 4x4 in LPS millimeters, fixed to moving."""
        return self.displacement.affine

    @cached_property
    def warped_pair(self) -> WarpedPair:
        """Both scans on a small grid, for the measures of quality."""
        return WarpedPair.through(self.displacement, *self.volumes)

    def warp_image(self, image: Any = None, **options: Any) -> np.ndarray:
        """Return the moving image, or another in its physical space, on the fixed grid, as float32.

        The `options`, here and below, are `interpolation`, `fill` and `reference`; see `Displacement.warp_image`.
        """
        return self.displacement.warp_image(self.moving if image is None else image, **self._between(options))

    def warp_labels(self, labels: Any, **options: Any) -> np.ndarray:
        """Return a label map of the moving scan on the fixed grid, with its own type and ids."""
        return self.displacement.warp_labels(labels, **self._between(options))

    def warped(self, image: Any = None, labels: bool = False, **options: Any) -> nibabel.Nifti1Image:
        """As `warp_image`, or with `labels` as `warp_labels`, together with the geometry."""
        return self.displacement.warped(self.moving if image is None else image, labels, **self._between(options))

    def save_warped(self, path: str | Path, image: Any = None, labels: bool = False, **options: Any) -> None:
        """Write what `warped` gives as NIfTI, NRRD or MetaImage, or a dose or labels as DICOM."""
        self.displacement.save_warped(path, self.moving if image is None else image, labels, **self._between(options))

    def _between(self, options: dict[str, Any]) -> dict[str, Any]:
        """With both scans, which DICOM structures and doses are checked against."""
        reference = options.get("reference")
        return {"scan": self.moving} | options | {"reference": self.fixed if reference is None else reference}

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` points of the fixed scan to the moving scan; both are in LPS millimeters."""
        return self.displacement.map_points(points)

    def save_displacement(self, path: str | Path) -> None:
        """Write the field as ITK, ANTs and 3D Slicer read it, as NIfTI, NRRD or MetaImage."""
        self.displacement.save(path)

    def determinant(self) -> np.ndarray:
        """Return det J on the fixed grid: the volume in the moving scan over that in the fixed scan."""
        return determinant_map(self.field)

    def volume_change(self) -> np.ndarray:
        """Return the local growth from the moving to the fixed scan on the fixed grid, in per cent; NaN in a fold."""
        change = self.determinant()
        change[change <= 0] = np.nan
        return np.subtract(np.divide(100, change, out=change), 100, out=change)

    @cached_property
    def error_map(self) -> tuple[Tensor, Grid]:
        """`uncertainty` as `(1, 1, I, J, K)` on a coarse grid, and that grid."""
        return error_map(self.warped_pair)

    def uncertainty(self) -> np.ndarray:
        """Return the error to expect at each voxel of the fixed grid, in millimeters."""
        errors, grid = self.error_map
        return along_axes(errors.cpu(), grid, self.fixed.grid.transposed())[0, 0].numpy().T

    def notes(self) -> list[str]:
        """Where the result overrules the headers, in plain words."""
        return self.evidence.notes() if self.evidence else []

    def doubts(self) -> list[str]:
        """The reasons, in plain words, not to trust this result; none if it looks right."""
        return find_doubts(self.warped_pair, self.evidence)
