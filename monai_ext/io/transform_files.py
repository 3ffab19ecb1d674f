"""ITK's transform files, which ANTs and 3D Slicer read too."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from nibabel.affines import from_matvec

from monai_ext.errors import InputError
from monai_ext.fields import map_vectors
from monai_ext.geometry import RAS_TO_LPS, Grid, SpatialTransform
from monai_ext.io.field_files import in_voxels
from monai_ext.io.itk_images import geometry, placement, voxels

_ANY_TRANSFORM, _MEANT_FOR_AFFINES = (".h5", ".hdf5"), (".tfm", ".txt", ".mat")


def is_transform_file(path: Path) -> bool:
    return path.suffix.lower() in _ANY_TRANSFORM + _MEANT_FOR_AFFINES


def read_transform(path: Path, grid: Grid | None) -> SpatialTransform:
    """A field keeps its own grid, and an affine transform needs none. ITK evaluates any other on `grid`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        transform = sitk.ReadTransform(str(path))
    except RuntimeError as error:
        raise InputError(f"{path}: not a readable ITK transform") from error
    if transform.GetDimension() != 3:
        raise InputError(f"{path}: not a 3D transform")
    parts, matrix = _in_order(transform), np.eye(4)
    for part in parts:
        matrix = _matrix(part) @ matrix if part.IsLinear() else matrix
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise InputError(f"{path}: its matrix is singular")
    if all(part.IsLinear() for part in parts):
        return SpatialTransform(None, grid, matrix)
    if isinstance(parts[0], sitk.DisplacementFieldTransform) and (len(parts) == 1 or grid is None):
        grid = Grid(parts[0].GetDisplacementField().GetSize(), placement(parts[0].GetDisplacementField()))
    if grid is None:
        raise InputError(f"{path}: this transform has no grid; give the fixed image as --reference")
    image = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, grid.shape, *geometry(grid))
    return SpatialTransform(in_voxels(voxels(image), RAS_TO_LPS @ grid.affine, grid, path), grid, matrix)


def write_transform(path: Path, transform: SpatialTransform) -> None:
    """Write an `AffineTransform` or, if there is a field, a `DisplacementFieldTransform` of the whole."""
    if path.suffix.lower() in _MEANT_FOR_AFFINES:
        transform = transform.simplified()
    else:  # On a full disk, HDF5 crashes the process. So the room is tried first.
        with path.open("wb") as file:
            for _ in range(1 + (0 if transform.vectors is None else 8 * transform.vectors.numel() // 2**15)):
                file.write(bytes(2**15))
        path.unlink()
    result = _as_itk(transform)
    try:
        sitk.WriteTransform(result, str(path))
        # ITK does not notice a full disk. The fixed parameters come last in the file.
        is_whole = sitk.ReadTransform(str(path)).GetFixedParameters() == result.GetFixedParameters()
    except RuntimeError:
        is_whole = False
    if not is_whole:
        raise OSError(f"ITK could not write all of {path.name}; is the disk full?")


def _as_itk(transform: SpatialTransform) -> sitk.Transform:
    if transform.vectors is None:
        return sitk.AffineTransform(transform.affine[:3, :3].ravel().tolist(), transform.affine[:3, 3].tolist())
    grid = transform.fixed_grid
    vectors = map_vectors(torch.tensor(RAS_TO_LPS @ grid.affine), transform.vectors)[0].permute(3, 2, 1, 0)
    image = sitk.GetImageFromArray(vectors.numpy(), isVector=True)
    for setter, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), geometry(grid), strict=True):
        setter(value)
    return sitk.DisplacementFieldTransform(image)


def _in_order(transform: sitk.Transform) -> list[sitk.Transform]:
    """The parts of a transform, as a point meets them."""
    if not isinstance(transform, sitk.CompositeTransform):
        return [transform]
    places = reversed(range(transform.GetNumberOfTransforms()))
    return [part for place in places for part in _in_order(transform.GetNthTransform(place))]


def _matrix(linear: sitk.Transform) -> np.ndarray:
    origin, *ends = (np.array(linear.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
    return np.asarray(RAS_TO_LPS @ from_matvec(np.transpose(ends - origin), origin) @ RAS_TO_LPS)
