"""Reading whatever can be warped: a scan, a series, a vector or color image, or a segmentation with layers."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.lib.recfunctions import structured_to_unstructured

from monai_ext.errors import InputError
from monai_ext.geometry import Grid, Scan
from monai_ext.geometry.grid import checked_grid
from monai_ext.io.dicom.files import is_dicom
from monai_ext.io.dicom.structures import read_structures
from monai_ext.io.image_file import ImageFile
from monai_ext.io.itk_images import read_header
from monai_ext.io.layout import LPS_VECTORS, RAS_VECTORS, Layout
from monai_ext.io.place import Place
from monai_ext.io.reading import read_place, read_volumes
from monai_ext.io.segments import describe_segments, segment_fields

_MATRICES = (1004, 1005)
"""NIfTI's intent codes for tensors."""


class Channels(NamedTuple):
    """Scans on one grid, and what they are together."""

    scans: list[Scan]
    layout: Layout

    def place(self) -> Place:
        structures = self.layout.structures.structures if self.layout.structures else []
        frame = next((one.frame_of_reference for one in structures if one.body), "")
        return read_place(self.scans[0])._replace(stated_frame=frame)


def read_layers(source: Any, scan: Any = None, like: Grid | None = None) -> Channels:
    """As `read_channels`, for labels, which can be an RTSTRUCT or SEG too; see `StructureSet.layers`."""
    if structures := read_structures(source):
        layers, segments = structures.layers(None if scan is None else read_place(scan), like)
        return Channels(layers, Layout(segments=describe_segments(segments), structures=structures))
    return read_channels(source, nearest=True)


def read_channels(source: Any, series: int | None = None, nearest: bool = False) -> Channels:
    """As `read_volumes`, for images with several values per voxel too."""
    if isinstance(source, Channels):
        return source
    is_file = isinstance(source, (str, os.PathLike)) and Path(source).is_file()
    if is_file and series is None and not is_dicom(Path(source)):
        file = ImageFile.open(Path(source))
        segments = segment_fields(read_header(file.path)) if file.path.suffix.lower() in (".nrrd", ".nhdr") else {}
        is_color = file.header is not None and file.header.get_data_dtype().names
        if file.components > 1 or is_color:
            return Channels(_components(file), _layout(file.header, segments, str(source)))
        scans, seconds = read_volumes(source, nearest=nearest)
        return Channels(scans, Layout(seconds, segments=segments))
    scans, seconds = read_volumes(source, series, nearest)
    segments = segment_fields(source) if isinstance(source, sitk.Image) else {}
    if _has_components(source):
        return Channels(scans, _layout(getattr(source, "header", None), segments, "image"))
    return Channels(scans, Layout(seconds, segments=segments))


def _has_components(image: Any) -> bool:
    if hasattr(image, "GetNumberOfComponentsPerPixel"):
        return bool(image.GetNumberOfComponentsPerPixel() > 1)
    return hasattr(image, "header") and image.shape[3:4] == (1,) and len(image.shape) == 5


def _components(file: ImageFile) -> list[Scan]:
    name, grid, array = str(file.path), checked_grid(file.shape, file.affine, str(file.path)), file.read()
    array = structured_to_unstructured(array) if array.dtype.names else array
    if array.dtype.kind not in "buif" or np.prod(array.shape[3:-1]) > 1:
        raise InputError(f"{name}: not one real vector per voxel, but {array.dtype} of the shape {array.shape}")
    array = array.astype(array.dtype.newbyteorder("="), copy=False).reshape(*grid.shape, -1)
    return [Scan(component, grid, name) for component in np.moveaxis(array, -1, 0)]


def _layout(header: Any, segments: dict[str, str], name: str) -> Layout:
    code = 0 if header is None else int(header["intent_code"])
    if code in _MATRICES:
        raise InputError(f"{name}: it holds tensors, which would have to be turned with the anatomy")
    return Layout(segments=segments) if segments else Layout(intent=code if code == RAS_VECTORS else LPS_VECTORS)
