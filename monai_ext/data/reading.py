"""Reading scans and label maps from files and from other libraries' images."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage
from torch import Tensor

from monai_ext.data import nifti
from monai_ext.data.files import ImageFile
from monai_ext.data.grid import RAS_TO_LPS, Grid, is_sheared
from monai_ext.data.scan import Scan
from monai_ext.errors import InputError


def read_scan(
    source: Any, role: str = "image", series: int | None = None, volume: int | None = None, option_prefix: str = ""
) -> Scan:
    """Read a 3D scalar image from a file, a DICOM folder, a `MetaTensor`, an ITK image or a nibabel image.

    Args:
        source: the image.
        role: what messages call an image that has no file name.
        series: which of a DICOM folder's series, counted from 1.
        volume: which volume of a 4D file or of a series, counted from 1.
        option_prefix: what messages put before the names of those two.

    Raises:
        InputError: if it is missing, unreadable, ambiguous, or not a 3D scalar image with a valid geometry.
    """
    if isinstance(source, Scan):
        return source
    if not isinstance(source, (str, os.PathLike)):
        array, affine = _from_object(source, role)
        grid = checked_grid(array.shape, affine, role)
        if math.prod(array.shape[3:]) > 1:
            raise InputError(f"{role}: not a 3D image with one value per voxel; its shape is {array.shape}")
        return _scan(array.reshape(grid.shape), grid, role)
    for name, value in (("series", series), ("volume", volume)):
        if value is not None and type(value) is not int:
            raise InputError(f"{option_prefix}{name} must be a whole number, got {value!r}")
    file, grid = _open(source, series, f"{option_prefix}series")
    count = math.prod(file.shape[3:])
    if count > 1 if volume is None else not 1 <= volume <= count:
        raise InputError(
            f"{source}: not a 3D image but {count} volumes of {grid.shape} voxels, in the order of acquisition; "
            f"choose one of 1 to {count} with {option_prefix}volume"
        )
    array = _volumes(file, grid)[..., (volume or 1) - 1]
    return _scan(array.copy(order="K") if count > 1 else array, grid, str(source))


def read_volumes(path: str | Path, series: int | None = None) -> tuple[list[Scan], float]:
    """Every volume of a 3D or 4D image, and the seconds between them."""
    file, grid = _open(path, series, "--series")
    seconds = 1.0
    if file.header is not None:
        unit = {"msec": 1e-3, "usec": 1e-6}.get(file.header.get_xyzt_units()[1], 1.0)
        seconds = float(file.header["pixdim"][4]) * unit
    return [_scan(array, grid, str(path)) for array in np.moveaxis(_volumes(file, grid), -1, 0)], seconds


def read_grid(source: Any, series: int | None = None) -> Grid:
    """Where an image's voxels lie; of a file, only the header is read."""
    if not isinstance(source, (str, os.PathLike)):
        return source if isinstance(source, Grid) else read_scan(source).grid
    file = ImageFile.open(Path(source), series, "--reference_series")
    return checked_grid(file.shape, file.affine, str(source))


def read_labels(source: Any, role: str = "label map") -> Scan:
    """As `read_scan`, for an image of whole numbers."""
    scan = read_scan(source, role)
    if scan.array.dtype.kind == "f" and not np.array_equal(scan.array, np.round(scan.array)):
        raise InputError(f"{scan.name}: labels must be whole numbers")
    return replace(scan, array=scan.array.astype(np.uint8)) if scan.array.dtype == bool else scan


def checked_grid(shape: tuple[int, ...], affine: np.ndarray, name: str) -> Grid:
    """The grid of the first three axes, if ITK could place it."""
    if len(shape) < 3 or min(shape[:3]) < 2 or affine.shape != (4, 4):
        raise InputError(f"{name}: not a 3D image with one value per voxel; its shape is {shape}")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{name}: its voxel-to-world matrix is singular")
    if is_sheared(affine):
        raise InputError(f"{name}: its axes are not perpendicular, as after a gantry tilt; resample it first")
    return Grid(tuple(int(size) for size in shape[:3]), affine)


def _open(path: Any, series: int | None, series_option: str) -> tuple[ImageFile, Grid]:
    file = ImageFile.open(Path(path), series, series_option)
    if file.components > 1:
        raise InputError(f"{path}: it has {file.components} values per voxel, not one, as a color or vector image has")
    return file, checked_grid(file.shape, file.affine, str(path))


def _volumes(file: ImageFile, grid: Grid) -> np.ndarray:
    return file.read().reshape(*grid.shape, -1, order="F")


def _scan(array: np.ndarray, grid: Grid, name: str) -> Scan:
    if array.dtype.kind not in "buif":
        kind = "colors" if array.dtype.names else array.dtype
        raise InputError(f"{name}: its voxels are not real numbers but {kind}")
    return Scan(array.astype(array.dtype.newbyteorder("="), copy=False), grid, name)


def _from_object(image: Any, role: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(image, Tensor) and hasattr(image, "meta"):  # Importing MetaTensor itself would take seconds.
        return _from_meta_tensor(image)
    if isinstance(image, SpatialImage):
        return np.asarray(image.dataobj), nifti.placement(image)
    if type(image).__module__.startswith(("itk", "SimpleITK")):
        from monai_ext.data.itk_images import from_itk

        return from_itk(image)
    raise InputError(f"{role}: expected a path, a MetaTensor, an ITK or a nibabel image, got {type(image).__name__}")


def _from_meta_tensor(image: Any) -> tuple[np.ndarray, np.ndarray]:
    values = image.as_tensor().detach().cpu()
    while values.ndim > 3 and len(values) == 1:
        values = values[0]
    return values.numpy(), meta_placement(image)


def meta_placement(image: Any) -> np.ndarray:
    """A `MetaTensor`'s matrix to RAS millimeters."""
    affine = image.affine.cpu().double().squeeze(0).numpy()
    return np.asarray(RAS_TO_LPS @ affine if image.meta.get("space") == "LPS" else affine)
