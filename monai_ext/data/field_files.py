"""Fields on disk. In memory each is `(1, 3, I, J, K)` in voxels of its grid, fixed to moving."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.files import ImageFile
from monai_ext.data.grid import RAS_TO_LPS, Grid, empty_field
from monai_ext.data.nifti import write_nifti
from monai_ext.data.reading import checked_grid
from monai_ext.errors import InputError
from monai_ext.fields import map_vectors

_TRANSFORM_SUFFIXES = (".h5", ".hdf5", ".tfm", ".mat", ".txt")
_RAS_VECTORS = 1006
"""NIfTI's intent code for displacements; ITK reads those as RAS, and plain vectors as LPS."""


def write_displacement(path: Path, field: Tensor, grid: Grid) -> None:
    """Write ITK's vector image, in LPS millimeters."""
    to_lps = torch.tensor((RAS_TO_LPS @ grid.affine)[:3, :3], dtype=torch.float32)
    pieces = (
        sum(weight * field[0, axis, ..., span] for axis, weight in enumerate(row) if weight).numpy()  # type: ignore[union-attr]
        for row in to_lps.tolist()
        for span, _ in grid.slabs()
    )
    write_nifti(path, pieces, np.float32, grid, (1, 3), "vector")


def read_displacement(path: Path) -> tuple[Tensor, Grid]:
    """Read a vector image as ITK, ANTs and elastix write it."""
    file = ImageFile.open(path)
    if file.components != 3 or np.prod(file.shape[3:]) != 3:
        raise InputError(
            f"{path}: not a vector image as ITK writes it, so its units and axes are unknown; its shape is {file.shape}"
        )
    grid = checked_grid(file.shape, file.affine, str(path))
    is_ras = file.header is not None and file.header["intent_code"] == _RAS_VECTORS
    vectors = file.read().reshape(*grid.shape, 3, order="A")
    return _in_voxels(vectors, grid.affine if is_ras else RAS_TO_LPS @ grid.affine, grid, path), grid


def is_transform_file(path: Path) -> bool:
    return path.suffix.lower() in _TRANSFORM_SUFFIXES


def read_transform(path: Path, grid: Grid | None) -> tuple[Tensor, Grid]:
    """Evaluate an ITK transform file on `grid`. One that holds a field needs no grid."""
    import SimpleITK as sitk

    from monai_ext.data.itk_images import geometry, placement, voxels

    try:
        transform = sitk.ReadTransform(str(path))
    except RuntimeError as error:
        raise InputError(f"{path}: not a readable ITK transform") from error
    if transform.GetDimension() != 3:
        raise InputError(f"{path}: not a 3D transform")
    if grid is None:
        if not isinstance(transform, sitk.DisplacementFieldTransform):
            raise InputError(f"{path}: this transform has no grid; give the fixed image as --reference")
        grid = Grid(transform.GetDisplacementField().GetSize(), placement(transform.GetDisplacementField()))
    image = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat32, grid.shape, *geometry(grid))
    return _in_voxels(voxels(image), RAS_TO_LPS @ grid.affine, grid, path), grid


def write_transform(path: Path, field: Tensor, grid: Grid) -> None:
    """Write an ITK `DisplacementFieldTransform`."""
    import SimpleITK as sitk

    from monai_ext.data.itk_images import geometry

    vectors = map_vectors(torch.tensor(RAS_TO_LPS @ grid.affine), field)[0].permute(3, 2, 1, 0)
    image = sitk.GetImageFromArray(vectors.numpy(), isVector=True)
    for setter, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), geometry(grid), strict=True):
        setter(value)
    try:
        sitk.WriteTransform(sitk.DisplacementFieldTransform(image), str(path))
    except RuntimeError as error:
        raise InputError(f"{path.name}: ITK could not write it") from error


def write_learn2reg(path: Path, field: Tensor, grid: Grid, moving: Grid) -> None:
    """Write `(I, J, K, 3)` offsets from each fixed voxel's indices to indices of the moving array."""
    same_indices = Grid(grid.shape, np.eye(4))
    offsets = grid.positions_in(moving, field=field) - same_indices.positions_in(same_indices)
    vectors = offsets[0].movedim(0, -1).numpy()
    if path.suffix == ".npz":
        np.savez_compressed(path, vectors)
    else:
        write_nifti(path, [vectors], np.float32, grid, (3,))


def _in_voxels(vectors: np.ndarray, affine: np.ndarray, grid: Grid, path: Path) -> Tensor:
    to_voxels = torch.tensor(np.linalg.inv(affine), dtype=torch.float32)
    field = empty_field(grid.shape)
    for span, _ in grid.slabs():
        slab = torch.from_numpy(np.array(vectors[:, :, span].T, np.float32, order="C"))[None]
        if not slab.sum().isfinite():
            raise InputError(f"{path}: the field holds values that are not finite")
        field[..., span] = map_vectors(to_voxels, slab).permute(0, 1, 4, 3, 2)
    return field
