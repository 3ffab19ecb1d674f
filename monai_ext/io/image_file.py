"""Image files of any format: first the header, then the voxels."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from monai_ext.errors import InputError
from monai_ext.io import nifti
from monai_ext.io.decoding import check_size, decoding
from monai_ext.io.dicom.files import STRUCTURES, class_of, is_dicom, is_dicom_name
from monai_ext.io.dicom.series import BY_FILE, DicomSeries
from monai_ext.io.itk_images import placement, read_header, voxels

_NRRD_KIND = "NRRD_kinds[pixel]"
_BEST_COMPRESSION = 1032
"""Of gzip and zlib."""


@dataclass(frozen=True, eq=False)
class ImageFile:
    """What a header says.

    Attributes:
        path: the file or folder.
        shape: of the voxels, with any axes for volumes or components after the first three.
        affine: from voxel indices to RAS millimeters.
        components: values per voxel that are not volumes: 3 for a vector or a color.
        header: the NIfTI header, if it has one.
        dicom: the series, if it is one. Unless its slices are regular, they place the voxels, and `affine` does not.
    """

    path: Path
    shape: tuple[int, ...]
    affine: np.ndarray
    components: int
    header: Any
    _read: Callable[[], np.ndarray]
    dicom: DicomSeries | None = None

    @classmethod
    def open(cls, path: Path, series: int | None = None, series_option: str = BY_FILE) -> ImageFile:
        """A NIfTI, NRRD or MetaImage file, or DICOM; `series_option` is how a user chooses `series`."""
        if not path.exists():
            raise InputError(f"{path}: no such file")
        if series is not None and not path.is_dir():
            raise InputError(f"{path}: {series_option} is for a DICOM folder")
        with decoding(path):
            if path.is_dir() or is_dicom(path):
                found = DicomSeries.find(path, series, series_option)
                file = cls(path, found.shape, found.slices.grid.affine, 1, None, found.read, found)
            elif is_dicom_name(path):
                raise InputError(f"{path}: not a DICOM file")
            else:
                file = cls._open_nifti(path) if nifti.is_nifti(path) else cls._open_with_itk(path)
        check_size(file.shape, path)
        if path.is_file() and math.prod(file.shape) > _BEST_COMPRESSION * path.stat().st_size and not is_detached(path):
            raise InputError(f"{path}: not a readable image (it is too short for its {file.shape} voxels)")
        return file

    @classmethod
    def _open_nifti(cls, path: Path) -> ImageFile:
        # ITK reads a truncated .nii.gz as zeros.
        image: Any = nibabel.load(path, mmap=False)
        components = math.prod(image.shape[4:])
        affine = nifti.file_placement(path, image)
        return cls(path, image.shape, affine, components, image.header, lambda: nifti.read_voxels(path, image))

    @classmethod
    def _open_with_itk(cls, path: Path) -> ImageFile:
        reader = read_header(path)
        components = reader.GetNumberOfComponents()
        shape = (*reader.GetSize(), components) if components > 1 else reader.GetSize()
        if reader.HasMetaDataKey(_NRRD_KIND) and reader.GetMetaData(_NRRD_KIND) == "list":
            components = 1
        return cls(path, shape, placement(reader), components, None, lambda: voxels(reader.Execute()))

    def read(self) -> np.ndarray:
        with decoding(self.path):
            return self._read()


def is_detached(path: Path) -> bool:
    """Whether a file is only part of an image, as a `.mhd` header or a DICOM slice is."""
    if nifti.is_nifti(path):
        return False
    if is_dicom(path):
        return class_of(path) not in STRUCTURES
    with path.open("rb") as file:
        names_another = re.search(rb"^(ElementDataFile\s*=(?!\s*LOCAL\s)|data ?file:)", file.read(2**16), re.M | re.I)
    return bool(names_another) or path.name.lower().removesuffix(".gz").endswith((".hdr", ".img"))
