"""The transform as users hold it: read from files, applied to images of any kind, and saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import nibabel
import numpy as np

from monai_ext.geometry import Grid, SpatialTransform
from monai_ext.io import field_files, transform_files
from monai_ext.io.nifti import nifti_header, write_nifti
from monai_ext.io.reading import Volumes, is_channel_first, read_grid, read_labels, read_volumes
from monai_ext.io.writing import staged


class Displacement(SpatialTransform):
    """A `SpatialTransform` that reads and writes files, and takes any image that `read_scan` does."""

    @classmethod
    def read(cls, path: str | Path, reference: Any = None) -> Displacement:
        """Read a field of ITK, ANTs or elastix, or an ITK transform file, onto the grid of any fixed `reference`."""
        grid = None if reference is None else read_grid(reference)
        stored = cls.read_as_stored(path, grid)
        return stored.on(grid) if grid else stored

    @classmethod
    def read_as_stored(cls, path: str | Path, grid: Grid | None = None) -> Displacement:
        """As `read`, but a field keeps its own grid; `grid` serves only transforms that have none."""
        if transform_files.is_transform_file(Path(path)):
            stored = transform_files.read_transform(Path(path), grid)
            return cls(stored.vectors, stored.grid, stored.matrix)
        return cls(*field_files.read_displacement(Path(path)))

    def save(self, path: str | Path) -> None:
        """Write a vector image (`.nii`, `.nii.gz`) or an ITK transform file (`.h5`, `.tfm`, `.mat`)."""
        with staged(path) as scratch:
            if transform_files.is_transform_file(scratch):
                transform_files.write_transform(scratch, self)
            else:
                field_files.write_displacement(scratch, self.field, self.fixed_grid)

    def save_learn2reg(self, path: str | Path, moving: Any) -> None:
        """Write Learn2Reg's voxel offsets (`.nii.gz`, `.npz`), which index the array of the `moving` image."""
        with staged(path) as scratch:
            field_files.write_learn2reg(scratch, self.field, self.fixed_grid, read_grid(moving))

    def inverse(self, moving: Any = None) -> Self:
        """The opposite direction, on the grid of the `moving` image or else on `moving_box`."""
        return super().inverse(None if moving is None else read_grid(moving))

    def warp_image(self, image: Any) -> np.ndarray:
        """Return an image of the moving space on the fixed grid: float32, 0 outside the image.

        Volumes or channels stay where the image has them: first for a `MetaTensor`, and otherwise last.
        """
        return self._as_given(image, read_volumes(image), labels=False)

    def warp_labels(self, labels: Any) -> np.ndarray:
        """As `warp_image`, for a label map, which keeps its type and ids."""
        return self._as_given(labels, read_volumes(labels), labels=True)

    def warped(self, image: Any, labels: bool = False) -> nibabel.Nifti1Image:
        """The warped image, or with `labels` label map, together with its geometry."""
        volumes = read_volumes(image)
        array = self._warp(volumes, labels)
        header = nifti_header(array.dtype, self.fixed_grid, array.shape[3:], seconds=volumes.seconds)
        return nibabel.Nifti1Image(array, self.fixed_grid.affine, header)

    def save_warped(self, path: str | Path, image: Any, labels: bool = False) -> None:
        """Write what `warped` gives to a `.nii` or `.nii.gz` file, without holding all of it in memory."""
        scans, seconds = read_volumes(image)
        scans = [read_labels(scan) for scan in scans] if labels else scans
        pieces = (slab for scan in scans for slab in self.pull(scan, labels))
        dtype, extra_shape = scans[0].array.dtype if labels else np.float32, [len(scans)] if len(scans) > 1 else []
        with staged(path) as scratch:
            write_nifti(scratch, pieces, dtype, self.fixed_grid, extra_shape, seconds=seconds)

    def _warp(self, volumes: Volumes, labels: bool) -> np.ndarray:
        scans = [read_labels(scan) for scan in volumes.scans] if labels else volumes.scans
        dtype = scans[0].array.dtype if labels else np.float32
        arrays = [self.fixed_grid.joined(self.pull(scan, labels), dtype) for scan in scans]
        return np.stack(arrays, axis=-1) if len(arrays) > 1 else arrays[0]

    def _as_given(self, source: Any, volumes: Volumes, labels: bool) -> np.ndarray:
        array = self._warp(volumes, labels)
        return np.moveaxis(array, -1, 0) if array.ndim > 3 and is_channel_first(source) else array
