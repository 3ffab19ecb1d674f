"""Reading scans and label maps from files and from other libraries' images."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.spatialimages import SpatialImage
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.geometry.grid import checked_grid
from monai_ext.io import nifti
from monai_ext.io.image_file import ImageFile
from monai_ext.io.itk_images import from_itk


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
    for name, value in (("series", series), ("volume", volume)):
        if value is not None and type(value) is not int:
            raise InputError(f"{option_prefix}{name} must be a whole number, got {value!r}")
    if isinstance(source, Scan):
        return source
    name, grid, count, read = _open(source, role, series, f"{option_prefix}series")[:4]
    if count > 1 if volume is None else not 1 <= volume <= count:
        raise InputError(
            f"{name}: not a 3D image but {count} volumes of {grid.shape} voxels, in the order of acquisition; "
            f"choose one of 1 to {count} with {option_prefix}volume"
        )
    array = read()[..., (volume or 1) - 1]
    return _scan(array.copy(order="K") if count > 1 else array, grid, name)


class Volumes(NamedTuple):
    """The volumes or channels of one image, and the seconds between them."""

    scans: list[Scan]
    seconds: float = 1.0


def read_volumes(source: Any, series: int | None = None) -> Volumes:
    """As `read_scan`, for every volume of a 4D image or every channel of a `MetaTensor`."""
    if isinstance(source, (Scan, Volumes)):
        return source if isinstance(source, Volumes) else Volumes([source])
    name, grid, _, read, header = _open(source, "image", series, "--series")
    scans = [_scan(array, grid, name) for array in np.moveaxis(read(), -1, 0)]
    if not isinstance(header, nibabel.Nifti1Header):
        return Volumes(scans)
    unit = {"msec": 1e-3, "usec": 1e-6}.get(header.get_xyzt_units()[1], 1.0)
    return Volumes(scans, float(header["pixdim"][4]) * unit)


def read_grid(source: Any, series: int | None = None) -> Grid:
    """Where an image's voxels lie; of a file, only the header is read."""
    if not isinstance(source, (str, os.PathLike)):
        return source if isinstance(source, Grid) else read_volumes(source).scans[0].grid
    file = ImageFile.open(Path(source), series, "--reference_series")
    return checked_grid(file.shape, file.affine, str(source))


def read_labels(source: Any, role: str = "label map") -> Scan:
    """As `read_scan`, for an image of whole numbers."""
    scan = read_scan(source, role)
    if scan.array.dtype.kind == "f" and not np.array_equal(scan.array, np.round(scan.array)):
        raise InputError(f"{scan.name}: labels must be whole numbers")
    return replace(scan, array=scan.array.astype(np.uint8)) if scan.array.dtype == bool else scan


class _Opened(NamedTuple):
    name: str
    grid: Grid
    volumes: int
    read: Callable[[], np.ndarray]
    header: Any


def _open(source: Any, role: str, series: int | None, series_option: str) -> _Opened:
    if isinstance(source, (str, os.PathLike)):
        name, file = str(source), ImageFile.open(Path(source), series, series_option)
    else:
        name, file = role, _from_object(source, role)
    if file.components > 1:
        raise InputError(f"{name}: it has {file.components} values per voxel, not one, as a color or vector image has")
    grid, count = checked_grid(file.shape, file.affine, name), math.prod(file.shape[3:])
    return _Opened(name, grid, count, lambda: file.read().reshape(*grid.shape, -1, order="F"), file.header)


def _scan(array: np.ndarray, grid: Grid, name: str) -> Scan:
    if array.dtype.kind not in "buif":
        kind = "colors" if array.dtype.names else array.dtype
        raise InputError(f"{name}: its voxels are not real numbers but {kind}")
    return Scan(array.astype(array.dtype.newbyteorder("="), copy=False), grid, name)


def _from_object(image: Any, role: str) -> ImageFile:
    if isinstance(image, Tensor) and hasattr(image, "meta"):  # Importing MetaTensor itself would take seconds.
        array, affine = _meta_voxels(image), meta_placement(image)
    elif isinstance(image, SpatialImage):
        array, affine = np.asarray(image.dataobj), nifti.image_placement(image, role)
    elif type(image).__module__.startswith(("itk", "SimpleITK")):
        array, affine = from_itk(image)
    else:
        raise InputError(
            f"{role}: expected a path, a MetaTensor, an ITK or a nibabel image, got {type(image).__name__}"
        )
    return ImageFile(Path(role), array.shape, affine, 1, getattr(image, "header", None), lambda: array)


def is_channel_first(image: Any) -> bool:
    """MONAI's tensors are, except as `LoadImage` leaves a 4D file."""
    if not isinstance(image, Tensor) or not hasattr(image, "meta"):
        return False
    as_loaded = tuple(np.ravel(image.meta.get("spatial_shape", ())).tolist())
    return not (image.ndim == 4 and tuple(image.shape[:3]) == as_loaded != tuple(image.shape[1:]))


def _meta_voxels(image: Any) -> np.ndarray:
    values = image.as_tensor().detach().cpu()
    while values.ndim > 3 and len(values) == 1:
        values = values[0]
    return (values.flatten(0, -4).movedim(0, -1) if values.ndim > 3 and is_channel_first(image) else values).numpy()


def meta_placement(image: Any) -> np.ndarray:
    """A `MetaTensor`'s matrix to RAS millimeters."""
    affine = image.affine.cpu().double().squeeze(0).numpy()
    return np.asarray(RAS_TO_LPS @ affine if image.meta.get("space") == "LPS" else affine)
