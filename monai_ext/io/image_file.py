"""Image files of any format: first the header, then the voxels."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from monai_ext.errors import InputError
from monai_ext.io import nifti
from monai_ext.io.dicom import DicomSeries
from monai_ext.io.itk_images import placement, read_header, voxels

MAX_VOXELS = 2**30
"""512x512x4096. A header that claims more is refused before any memory is allocated."""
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
    """

    path: Path
    shape: tuple[int, ...]
    affine: np.ndarray
    components: int
    header: Any
    _read: Callable[[], np.ndarray]

    @classmethod
    def open(cls, path: Path, series: int | None = None, series_option: str = "series") -> ImageFile:
        """A NIfTI, NRRD or MetaImage file, or a DICOM folder; `series_option` is how a user chooses `series`."""
        if not path.exists():
            raise InputError(f"{path}: no such file")
        if path.suffix.lower() == ".dcm" and path.is_file():
            raise InputError(f"{path}: give the folder of a DICOM series, not one of its files")
        if series is not None and not path.is_dir():
            raise InputError(f"{path}: {series_option} is for a DICOM folder")
        with _decoding(path):
            if path.is_dir():
                found = DicomSeries.find(path, series, series_option)
                file = cls(path, found.shape, found.affine, 1, None, found.read)
            else:
                file = cls._open_nifti(path) if nifti.is_nifti(path) else cls._open_with_itk(path)
        if math.prod(file.shape[:3]) > MAX_VOXELS or math.prod(file.shape) > 3 * MAX_VOXELS:
            raise InputError(f"{path}: its header claims {file.shape} voxels, beyond the limit of 512x512x4096")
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
        with _decoding(self.path):
            return self._read()


def is_detached(path: Path) -> bool:
    """Whether a file is only part of an image, as a `.mhd` header is."""
    if nifti.is_nifti(path):
        return False
    with path.open("rb") as file:
        names_another = re.search(rb"^(ElementDataFile\s*=(?!\s*LOCAL\s)|data ?file:)", file.read(2**16), re.M | re.I)
    return bool(names_another) or path.name.lower().removesuffix(".gz").endswith((".hdr", ".img"))


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each decoder has exception types of its own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = lines[-1 if "SimpleITK" in lines[0] else 0]
        raise InputError(f"{path}: not a readable image ({cause[:200]})") from error
