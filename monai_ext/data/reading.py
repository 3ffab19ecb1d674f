"""Reading scans and label maps from files and from other libraries' images."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from monai.data import MetaTensor
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.spatialimages import SpatialImage

from monai_ext.data.grid import RAS_TO_LPS, Grid
from monai_ext.data.scan import Scan
from monai_ext.errors import InputError

_MILLIMETERS_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_scan(source: Any, role: str = "image") -> Scan:
    """Read a 3D scalar image from a path, a `MetaTensor`, an ITK image or a nibabel image.

    Args:
        source: the image.
        role: what messages call an image that has no file name.

    Raises:
        InputError: if it is missing, unreadable, or not a 3D scalar image with a valid geometry.
    """
    if isinstance(source, Scan):
        return source
    if isinstance(source, (str, os.PathLike)):
        name, (array, affine) = str(source), _from_file(Path(source))
    else:
        name, (array, affine) = role, _from_object(source, role)
    while array.ndim > 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != 3 or min(array.shape) < 2 or affine.shape != (4, 4):
        raise InputError(f"{name}: not a 3D image with one value per voxel; its shape is {array.shape}")
    if array.dtype.kind not in "buif":
        raise InputError(f"{name}: its voxels are not real numbers but {array.dtype}")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{name}: its voxel-to-world matrix is singular")
    if _is_sheared(affine):
        raise InputError(f"{name}: its axes are not perpendicular, which ITK cannot represent; resample it first")
    return Scan(array, Grid(array.shape, affine), name)


def read_labels(source: Any, role: str = "label map") -> Scan:
    """As `read_scan`, for an image of whole numbers."""
    scan = read_scan(source, role)
    if scan.array.dtype.kind == "f" and not np.array_equal(scan.array, np.round(scan.array)):
        raise InputError(f"{scan.name}: labels must be whole numbers")
    return replace(scan, array=scan.array.astype(np.uint8)) if scan.array.dtype == bool else scan


def _from_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    if path.is_dir() or path.suffix.lower() == ".dcm":
        raise InputError(f"{path}: folders and DICOM are not read; give a NIfTI, NRRD or MetaImage file")
    try:
        # ITK is slow to start, and reads a truncated .nii.gz as zeros.
        if path.name.lower().endswith((".nii", ".nii.gz")):
            return _from_nibabel(nibabel.load(path, mmap=False))
        return _from_itk(_read_with_itk(path))
    except Exception as error:  # Each decoder has exception types of its own.
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{path}: not a readable image ({cause})") from error


def _read_with_itk(path: Path) -> Any:
    import itk

    reader = itk.ImageIOFactory.CreateImageIO(str(path), itk.CommonEnums.IOFileMode_ReadMode)
    if reader is None:
        raise ValueError("unknown format")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if reader.GetNumberOfComponents() != 1:
        raise ValueError(f"it has {reader.GetNumberOfComponents()} values per voxel, not one")
    return itk.imread(str(path))


def _from_object(image: Any, role: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(image, MetaTensor):
        values = image.as_tensor().detach().cpu()
        while values.ndim > 3 and len(values) == 1:
            values = values[0]
        affine = image.affine.cpu().double().squeeze(0).numpy()
        return values.numpy(), RAS_TO_LPS @ affine if image.meta.get("space") == "LPS" else affine
    if isinstance(image, SpatialImage):
        return _from_nibabel(image)
    if type(image).__module__.startswith("itk"):
        return _from_itk(image)
    raise InputError(f"{role}: expected a path, a MetaTensor, an ITK or a nibabel image, got {type(image).__name__}")


def _from_nibabel(image: Any) -> tuple[np.ndarray, np.ndarray]:
    array = np.asarray(image.dataobj)
    if not isinstance(image.header, nibabel.Nifti1Header):
        return array, image.affine
    # ITK's choice among a NIfTI header's geometries, so that ITK applies the field where it was computed.
    header = image.header
    sform, sform_code = header.get_sform(coded=True)
    if sform_code and (not header["qform_code"] or (sform_code == 1 and not _is_sheared(sform))):
        affine = sform
    elif header["qform_code"]:
        affine = header.get_qform()
    else:
        affine = RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1.0])
    scale = _MILLIMETERS_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return array, np.diag([scale, scale, scale, 1.0]) @ affine


def _from_itk(image: Any) -> tuple[np.ndarray, np.ndarray]:
    import itk

    array = itk.array_from_image(image).T
    axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
    first_voxel = np.array(image.GetOrigin()) + axes @ np.array(image.GetBufferedRegion().GetIndex())
    if len(axes) < 3:
        return array, np.eye(3)
    return array, RAS_TO_LPS @ from_matvec(axes[:3, :3], first_voxel[:3])


def _is_sheared(affine: np.ndarray) -> bool:
    directions = affine[:3, :3] / np.maximum(voxel_sizes(affine), 1e-12)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)
