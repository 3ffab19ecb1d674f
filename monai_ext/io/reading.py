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
from monai_ext.geometry.air import surrounding_value
from monai_ext.geometry.grid import checked_grid, is_sheared
from monai_ext.geometry.slices import Slices
from monai_ext.io import nifti
from monai_ext.io.decoding import check_size
from monai_ext.io.dicom.series import BY_FILE
from monai_ext.io.dicom.structures import read_structures
from monai_ext.io.image_file import ImageFile
from monai_ext.io.itk_images import from_itk
from monai_ext.io.place import Place
from monai_ext.io.segments import flattened

_BELOW_AIR = -1500


def read_scan(
    source: Any,
    role: str = "image",
    series: int | None = None,
    volume: int | None = None,
    option_prefix: str = "",
    nearest: bool = False,
) -> Scan:
    """Read a 3D scalar image from a file, a DICOM folder, a `MetaTensor`, an ITK image or a nibabel image.

    Tilted or unevenly spaced slices are resampled onto a regular grid.

    Args:
        source: the image.
        role: what messages call an image that has no file name.
        series: which of a DICOM folder's series, counted from 1.
        volume: which volume of a 4D file or of a series, counted from 1.
        option_prefix: what messages put before the names of those two.
        nearest: resample from the nearest voxel, and keep the type.

    Raises:
        InputError: if it is missing, unreadable, ambiguous, or not a 3D scalar image with a valid geometry.
    """
    for name, value in (("series", series), ("volume", volume)):
        if value is not None and type(value) is not int:
            raise InputError(f"{option_prefix}{name} must be a whole number, got {value!r}")
    if isinstance(source, Scan):
        return source
    place, count, read, _ = _open(source, role, series, f"{option_prefix}series")
    if volume is None and place.dicom:
        volume = place.dicom.given_volume
    if count > 1 if volume is None else not 1 <= volume <= count:
        raise InputError(
            f"{place.name}: not a 3D image but {count} volumes of {place.grid.shape} voxels, "
            f"in the order of acquisition; choose one of 1 to {count} with {option_prefix}volume"
        )
    array = read()[..., (volume or 1) - 1]
    return _scan(array.copy(order="K") if count > 1 else array, place, nearest)


class Volumes(NamedTuple):
    """The volumes or channels of one image, and the seconds between them."""

    scans: list[Scan]
    seconds: float = 1.0


def read_volumes(source: Any, series: int | None = None, nearest: bool = False) -> Volumes:
    """As `read_scan`, for every volume of a 4D image or every channel of a `MetaTensor`."""
    if isinstance(source, (Scan, Volumes)):
        return source if isinstance(source, Volumes) else Volumes([source])
    place, _, read, header = _open(source, "image", series, "--series")
    scans = [_scan(array, place, nearest) for array in np.moveaxis(read(), -1, 0)]
    if place.dicom:
        return Volumes(scans, place.dicom.seconds())
    if not isinstance(header, nibabel.Nifti1Header):
        return Volumes(scans)
    unit = {"msec": 1e-3, "usec": 1e-6}.get(header.get_xyzt_units()[1], 1.0)
    return Volumes(scans, float(header["pixdim"][4]) * unit)


def read_grid(source: Any, series: int | None = None) -> Grid:
    """Where an image's voxels lie; of a file, only the header is read."""
    return read_place(source, series).grid


def read_place(source: Any, series: int | None = None) -> Place:
    """As `read_grid`, with what else the header says of the image's space."""
    if isinstance(source, (Place, Grid)):
        return source if isinstance(source, Place) else Place("image", source)
    if isinstance(source, (str, os.PathLike)):
        return _place(ImageFile.open(Path(source), series, BY_FILE), str(source))
    scan = read_volumes(source).scans[0]
    return Place(scan.name, scan.grid, scan.slices, scan.dicom)


def read_mask(source: Any, role: str = "mask", scan: Any = None) -> Scan:
    """As `read_scan`, for an image whose values must not be mixed, or for an RTSTRUCT or SEG.

    Structures become their numbers, and the smaller of two shows where they overlap. Given the `scan` that they
    belong to, they are checked against it and get its grid.
    """
    if structures := read_structures(source):
        return flattened(structures.layers(None if scan is None else read_place(scan))[0])
    return read_scan(source, role, nearest=True)


def read_labels(source: Any, role: str = "label map", scan: Any = None) -> Scan:
    """As `read_mask`, for whole numbers."""
    return _whole(read_mask(source, role, scan))


def _whole(scan: Scan) -> Scan:
    if scan.array.dtype.kind == "f" and not np.array_equal(scan.array, np.round(scan.array)):
        raise InputError(f"{scan.name}: labels must be whole numbers")
    return replace(scan, array=scan.array.astype(np.uint8)) if scan.array.dtype == bool else scan


class _Opened(NamedTuple):
    place: Place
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
    # MONAI's transforms give their results the tensor's own shape and affine, so it cannot be resampled.
    place, count = _place(file, name, not isinstance(source, Tensor)), math.prod(file.shape[3:])
    return _Opened(place, count, lambda: file.read().reshape(*file.shape[:3], -1, order="F"), file.header)


def _place(file: ImageFile, name: str, may_be_sheared: bool = True) -> Place:
    grid = checked_grid(file.shape, file.affine, name, may_be_sheared)
    slices = Slices.of_sheared(grid) if is_sheared(grid.affine) else file.dicom and file.dicom.slices
    if not slices or (file.dicom and slices.is_regular):
        return Place(name, grid, None, file.dicom)
    check_size((*slices.grid.shape, *file.shape[3:]), name)
    return Place(name, slices.grid, slices, file.dicom)


def _scan(array: np.ndarray, place: Place, nearest: bool) -> Scan:
    if array.dtype.kind not in "buif":
        kind = "colors" if array.dtype.names else array.dtype
        raise InputError(f"{place.name}: its voxels are not real numbers but {kind}")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if place.slices:
        fill = surrounding_value(array)
        if fill and (padding := np.nanmin(array)) <= _BELOW_AIR:
            fill = padding
        array = place.slices.resampled(array, fill, nearest)
    return Scan(array, place.grid, place.name, place.slices, place.dicom)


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
