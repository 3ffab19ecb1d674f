"""NIfTI files, by nibabel, placed where ITK places them. ISA-L does the gzip, several times faster than zlib."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.fileholders import FileHolder

from monai_ext.data.grid import RAS_TO_LPS, Grid, is_sheared
from monai_ext.errors import InputError

_MILLIMETERS_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_voxels(path: Path, image: Any) -> np.ndarray:
    """The scaled values of the file that `image` was loaded from."""
    with (igzip.open if _is_compressed(path) else open)(path, "rb") as file:
        array = np.asarray(type(image).from_file_map({"image": FileHolder(fileobj=file)}, mmap=False).dataobj)
        file.read(1)  # Only at its end does gzip notice that it is damaged.
    return array


def placement(image: Any) -> np.ndarray:
    """ITK's choice among a header's geometries, in RAS millimeters, so that ITK applies a field where it was found."""
    header = image.header
    if not isinstance(header, nibabel.Nifti1Header):
        return np.asarray(image.affine)
    sform, sform_code = header.get_sform(coded=True)
    if sform_code and (not header["qform_code"] or (sform_code == 1 and not is_sheared(sform))):
        affine = sform
    elif header["qform_code"]:
        affine = header.get_qform()
    else:
        affine = RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1.0])
    scale = _MILLIMETERS_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return np.asarray(np.diag([scale, scale, scale, 1.0]) @ affine)


def write_nifti(
    path: Path,
    pieces: Iterable[np.ndarray],
    dtype: Any,
    grid: Grid,
    extra_shape: Sequence[int] = (),
    intent: str = "none",
    seconds: float = 1.0,
) -> None:
    """Write arrays that follow each other along the file's slowest axes. qform and sform agree, for every reader."""
    if not is_nifti(path):
        raise InputError(f"{path.name}: the name must end in .nii or .nii.gz")
    header = nibabel.Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*grid.shape, *extra_shape))
    header.set_qform(grid.affine, code="scanner")
    header.set_sform(grid.affine, code="scanner")
    header.set_xyzt_units("mm", "sec" if len(extra_shape) == 1 else None)
    header.set_intent(intent)
    header["pixdim"][4] = seconds
    header.write_to(start := io.BytesIO())
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) if _is_compressed(path) else path.open("wb") as file:
        file.write(start.getvalue())
        for piece in pieces:
            file.write(np.asarray(piece, header.get_data_dtype()).ravel("F").data.cast("B"))


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
