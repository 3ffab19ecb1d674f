"""The transform as users hold it: read from files, applied to images of any kind, and saved."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import nibabel
import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Grid, SpatialTransform
from monai_ext.io import field_files, transform_files
from monai_ext.io.channels import Channels, read_channels, read_layers
from monai_ext.io.dicom import registration
from monai_ext.io.dicom.files import is_dicom_name
from monai_ext.io.dicom.writing import save_registration, save_warping
from monai_ext.io.label_names import read_label_names
from monai_ext.io.place import Place
from monai_ext.io.reading import is_channel_first, read_grid, read_place
from monai_ext.io.segments import is_segmentation_name
from monai_ext.io.warping import Warping, is_dose
from monai_ext.io.writing import staged


class Displacement(SpatialTransform):
    """A `SpatialTransform` that reads and writes files, and takes any image that `read_scan` does."""

    @classmethod
    def read(cls, path: str | Path, reference: Any = None) -> Displacement:
        """Read a vector image, an ITK transform or a DICOM registration, onto the grid of any fixed `reference`."""
        fixed = None if reference is None else read_place(reference)
        registration.check_spaces(path, fixed, None)
        grid = fixed.grid if fixed else None
        stored = cls.read_as_stored(path, grid)
        return stored.on(grid) if grid else stored

    @classmethod
    def read_as_stored(cls, path: str | Path, grid: Grid | None = None) -> Displacement:
        """As `read`, but a field keeps its own grid; `grid` serves only transforms that have none."""
        if transform_files.is_transform_file(Path(path)):
            stored = transform_files.read_transform(Path(path), grid)
        elif file := registration.find_registration(path):
            stored = registration.read_registration(file, grid)
        else:
            return cls(*field_files.read_displacement(Path(path)))
        return cls(stored.vectors, stored.grid, stored.matrix)

    def save(self, path: str | Path) -> None:
        """Write a vector image (NIfTI, NRRD, MetaImage) or an ITK transform file (`.h5`, `.tfm`, `.mat`)."""
        if is_dicom_name(path):
            raise InputError(f"{path}: a DICOM registration is written by export, with --reference and --moving")
        with staged(path) as scratch:
            if transform_files.is_transform_file(scratch):
                transform_files.write_transform(scratch, self)
            else:
                field_files.write_displacement(scratch, self.field, self.fixed_grid)

    def save_dicom(self, path: str | Path, fixed: Any, moving: Any) -> None:
        """Write a DICOM registration between two series: a spatial one if this is affine, or else a deformable one."""
        save_registration(Path(path), self, read_place(fixed), read_place(moving))

    def save_learn2reg(self, path: str | Path, moving: Any) -> None:
        """Write Learn2Reg's voxel offsets (`.nii.gz`, `.npz`), which index the array of the `moving` image."""
        place = read_place(moving)
        if place.slices:
            raise InputError(f"{place.name}: it is tilted or unevenly spaced, so offsets would not index its array")
        with staged(path) as scratch:
            field_files.write_learn2reg(scratch, self.field, self.fixed_grid, place.grid)

    def inverse(self, moving: Any = None) -> Self:
        """The opposite direction, on the grid of the `moving` image or else on `moving_box`."""
        return super().inverse(None if moving is None else read_grid(moving))

    def warp_image(
        self,
        image: Any,
        *,
        interpolation: str | None = None,
        fill: float | None = None,
        reference: Any = None,
        scan: Any = None,
        across_patients: bool = False,
    ) -> np.ndarray:
        """Return an image of the moving space on the fixed grid, as float32.

        Volumes, channels or components stay where the image has them: first for a `MetaTensor`, and otherwise last.
        Vectors are carried to their new place, and not turned.

        Args:
            image: anything that `read_channels` accepts.
            interpolation: `"linear"`, the default, `"cubic"` or `"nearest"`.
            fill: the value outside the image; by default air for a CT, and otherwise 0.
            reference: an image in the fixed space, whose grid the result gets instead.
            scan: the moving scan. A dose, an RTSTRUCT or a SEG is checked against it, and the last two get its grid.
            across_patients: carry a dose even if its patient id is not that of the `reference`.
        """
        return _as_given(
            image, self._warping(image, False, interpolation, fill, reference, scan, across_patients).array()
        )

    def warp_labels(
        self,
        labels: Any,
        *,
        interpolation: str | None = None,
        fill: float | None = None,
        reference: Any = None,
        scan: Any = None,
    ) -> np.ndarray:
        """As `warp_image`, for labels, which keep their type and ids: by `"nearest"`, the default, or `"smooth"`."""
        return _as_given(labels, self._warping(labels, True, interpolation, fill, reference, scan).array())

    def warped(self, image: Any, labels: bool = False, **options: Any) -> nibabel.Nifti1Image:
        """What `warp_image`, or with `labels` `warp_labels`, gives for these `options`, together with its geometry."""
        return self._warping(image, labels, **options).as_nibabel()

    def save_warped(
        self,
        path: str | Path,
        image: Any,
        labels: bool = False,
        *,
        dicom: str | None = None,
        label_names: str | Path | Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        """Write what `warped` gives as NIfTI, NRRD or MetaImage, without holding all of it in memory.

        A `.seg.nrrd` file always holds labels. A `.dcm` file holds a dose or labels, and belongs to the `reference`
        series. For labels in it, `dicom` is `"rtstruct"` or `"seg"`, and `label_names` are as for `register`.
        """
        if is_dicom_name(path):
            fixed = options["reference"] = (
                None if options.get("reference") is None else read_place(options["reference"])
            )
            names = {} if label_names is None else read_label_names(label_names)
            save_warping(Path(path), lambda: self._warping(image, labels, **options), fixed, labels, dicom, names)
            return
        if dicom is not None or label_names is not None:
            raise InputError(f"{path}: --dicom and --label_names are for an output whose name ends in .dcm")
        warping = self._warping(image, labels or is_segmentation_name(path), **options)
        with staged(path) as scratch:
            warping.write(scratch)

    def _warping(
        self,
        image: Any,
        labels: bool,
        interpolation: str | None = None,
        fill: float | None = None,
        reference: Any = None,
        scan: Any = None,
        across_patients: bool = False,
    ) -> Warping:
        transform, fixed = self, None if reference is None else read_place(reference)
        if fixed:
            transform = self.on(fixed.grid)
            if self.grid and not fixed.grid.overlaps(self.grid):
                raise InputError("the reference's header places it outside the fixed scan")
        if labels:
            channels = read_layers(image, scan, transform.grid)
        else:
            channels = read_channels(image, nearest=interpolation == "nearest")
        if is_dose(channels):
            _check_dose(channels, None if across_patients else fixed, None if scan is None else read_place(scan))
        return Warping.of(transform, channels, labels, interpolation, fill)


def _check_dose(dose: Channels, fixed: Place | None, moving: Place | None) -> None:
    name, file = dose.scans[0].name, dose.scans[0].dicom.file
    if moving and moving.is_apart_from(file.frame_of_reference):
        raise InputError(f"{name}: its frame of reference is not that of {moving.name}")
    if fixed and fixed.dicom and fixed.dicom.file.patient != file.patient:
        raise InputError(
            f"{name}: this dose has another patient id than {fixed.name}; --across_patients carries it anyway"
        )


def _as_given(source: Any, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 0) if array.ndim > 3 and is_channel_first(source) else array
