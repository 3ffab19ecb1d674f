"""NIfTI files, by nibabel, placed as ITK does but for a shear. ISA-L does the gzip, several times faster than zlib."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from nibabel.volumeutils import apply_read_scaling

from monai_ext.errors import InputError
from monai_ext.geometry import Grid
from monai_ext.geometry.grid import checked_grid, is_sheared
from monai_ext.io.itk_images import placement, read_header, without_warnings

_CHUNK_BYTES = 2**24
_SCANNER = 1
_MILLIMETERS = {1: 1e3, 3: 1e-3}
"""In the units with these codes: meters and microns."""
_GEOMETRY = ["pixdim", "xyzt_units", "qform_code", "sform_code"]
_GEOMETRY += [
    f"{part}_{axis}" for part, axes in (("quatern", "bcd"), ("qoffset", "xyz"), ("srow", "xyz")) for axis in axes
]


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_voxels(path: Path, image: Any) -> np.ndarray:
    """The scaled values of the file that `image` was loaded from. Memory is used only as the file fills it."""
    stored = image.dataobj
    array = np.empty(stored.shape[::-1], stored.dtype)
    rest = array.reshape(-1).view(np.uint8).data
    with _opened(path) as file:
        file.seek(stored.offset)
        while len(rest):
            if not (count := file.readinto(rest[:_CHUNK_BYTES])):
                raise EOFError(f"it ends {len(rest)} bytes before its last voxel")
            rest = rest[count:]
        file.read(1)  # Only at its end does gzip notice that it is damaged.
    return np.asarray(apply_read_scaling(array.T, np.float64(stored.slope), np.float64(stored.inter)))


def file_placement(path: Path, image: Any) -> np.ndarray:
    """Where ITK places the file that `image` was loaded from, in RAS millimeters."""
    with _opened(path) as file:  # nibabel has mended its copy of the header, and ITK does not.
        return _placement(type(image.header).from_fileobj(file, check=False), str(path))


def image_placement(image: Any, name: str) -> np.ndarray:
    """Where ITK would place a nibabel image once it is saved, in RAS millimeters."""
    if not isinstance(image.header, nibabel.Nifti1Header):
        return np.asarray(image.affine)
    image.update_header()
    return _placement(image.header, name)


def _placement(header: Any, name: str) -> np.ndarray:
    """ITK cannot hold a shear, and would fall back on a qform, which has none."""
    sform, code, qform_code = header.get_sform(), header["sform_code"], header["qform_code"]
    if code > 0 and np.isfinite(sform).all() and np.linalg.matrix_rank(sform[:3, :3]) == 3 and is_sheared(sform):
        is_at_the_qform = np.allclose(sform[:3, 3], [header[f"qoffset_{axis}"] for axis in "xyz"], atol=0.01)
        # Otherwise it leads to a template's space, and loses to the qform as any such sform does.
        if is_at_the_qform or code in (_SCANNER, qform_code) or qform_code <= 0:
            millimeters = _MILLIMETERS.get(int(header["xyzt_units"]) % 8, 1)
            return np.asarray(np.diag([millimeters] * 3 + [1]) @ sform)
    return _ask_itk(header, name)


def _ask_itk(header: Any, name: str) -> np.ndarray:
    """Its choice among qform, sform and pixdim has too many cases to repeat. It reads neither NIfTI-2 nor any name."""
    geometry = nibabel.Nifti1Header()
    geometry.set_data_shape((2, 2, 2))
    for key in _GEOMETRY:
        geometry[key] = header[key]
    with tempfile.TemporaryDirectory() as folder, without_warnings():
        path = Path(folder, "header.nii")
        path.write_bytes(geometry.binaryblock + bytes(4))
        try:
            return placement(read_header(path, "NiftiImageIO"))
        except RuntimeError as error:
            checked_grid((2, 2, 2), header.get_sform(), name)
            raise InputError(f"{name}: ITK can place it neither by its sform nor by its qform") from error


def _opened(path: Path) -> Any:
    return (igzip.open if _is_compressed(path) else open)(path, "rb")


def nifti_header(
    dtype: Any, grid: Grid, extra_shape: Sequence[int] = (), intent: str = "none", seconds: float = 1.0
) -> nibabel.Nifti1Header:
    """qform and sform agree, for every reader."""
    header = nibabel.Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*grid.shape, *extra_shape))
    header.set_qform(grid.affine, code="scanner")
    header.set_sform(grid.affine, code="scanner")
    header.set_xyzt_units("mm", "sec" if len(extra_shape) == 1 else None)
    header.set_intent(intent)
    header["pixdim"][4] = seconds
    return header


def write_nifti(
    path: Path,
    pieces: Iterable[np.ndarray],
    dtype: Any,
    grid: Grid,
    extra_shape: Sequence[int] = (),
    intent: str = "none",
    seconds: float = 1.0,
) -> None:
    """Write arrays that follow each other along the file's slowest axes."""
    if not is_nifti(path):
        raise InputError(f"{path.name}: the name must end in .nii or .nii.gz")
    header = nifti_header(dtype, grid, extra_shape, intent, seconds)
    header.write_to(start := io.BytesIO())
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) if _is_compressed(path) else path.open("wb") as file:
        file.write(start.getvalue())
        for piece in pieces:
            file.write(np.asarray(piece, header.get_data_dtype()).ravel("F").data.cast("B"))


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def write_image(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write a 3D NIfTI file in the array's type."""
    write_nifti(path, (array[..., span] for span, _ in grid.slabs()), array.dtype, grid)
