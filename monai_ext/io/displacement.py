"""The transform as users hold it: read from files, applied to images of any kind, and saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import nibabel
import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Grid, SpatialTransform
from monai_ext.io import field_files, transform_files
from monai_ext.io.channels import read_channels
from monai_ext.io.reading import is_channel_first, read_grid
from monai_ext.io.segments import is_segmentation_name
from monai_ext.io.warping import Warping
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
        """Write a vector image (NIfTI, NRRD, MetaImage) or an ITK transform file (`.h5`, `.tfm`, `.mat`)."""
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

    def warp_image(
        self, image: Any, *, interpolation: str | None = None, fill: float | None = None, reference: Any = None
    ) -> np.ndarray:
        """Return an image of the moving space on the fixed grid, as float32.

        Volumes, channels or components stay where the image has them: first for a `MetaTensor`, and otherwise last.
        Vectors are carried to their new place, and not turned.

        Args:
            image: anything that `read_channels` accepts.
            interpolation: `"linear"`, the default, `"cubic"` or `"nearest"`.
            fill: the value outside the image; by default air for a CT, and otherwise 0.
            reference: an image in the fixed space, whose grid the result gets instead.
        """
        return _as_given(image, self._warping(image, False, interpolation, fill, reference).array())

    def warp_labels(
        self, labels: Any, *, interpolation: str | None = None, fill: float | None = None, reference: Any = None
    ) -> np.ndarray:
        """As `warp_image`, for labels, which keep their type and ids: by `"nearest"`, the default, or `"smooth"`."""
        return _as_given(labels, self._warping(labels, True, interpolation, fill, reference).array())

    def warped(self, image: Any, labels: bool = False, **options: Any) -> nibabel.Nifti1Image:
        """What `warp_image`, or with `labels` `warp_labels`, gives for these `options`, together with its geometry."""
        return self._warping(image, labels, **options).as_nibabel()

    def save_warped(self, path: str | Path, image: Any, labels: bool = False, **options: Any) -> None:
        """Write what `warped` gives as NIfTI, NRRD or MetaImage, without holding all of it in memory.

        A `.seg.nrrd` file always holds labels.
        """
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
    ) -> Warping:
        transform = self
        if reference is not None:
            transform = self.on(grid := read_grid(reference))
            if self.grid and not grid.overlaps(self.grid):
                raise InputError("the reference's header places it outside the fixed scan")
        return Warping.of(transform, read_channels(image), labels, interpolation, fill)


def _as_given(source: Any, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 0) if array.ndim > 3 and is_channel_first(source) else array
