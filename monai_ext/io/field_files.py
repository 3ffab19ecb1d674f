"""Fields as vector images. In memory each is `(1, 3, I, J, K)` in voxels of its grid, fixed to moving."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import map_vectors
from monai_ext.geometry import RAS_TO_LPS, Grid
from monai_ext.geometry.grid import checked_grid, empty_field
from monai_ext.io.image_file import ImageFile
from monai_ext.io.image_writing import write_channels
from monai_ext.io.layout import LPS_VECTORS, RAS_VECTORS, Layout
from monai_ext.io.nifti import write_nifti


def write_displacement(path: Path, field: Tensor, grid: Grid) -> None:
    """Write ITK's vector image, in LPS millimeters."""
    to_lps = torch.tensor((RAS_TO_LPS @ grid.affine)[:3, :3], dtype=torch.float32)

    def component(weights: list[float]) -> Iterator[np.ndarray]:
        for span, _ in grid.slabs():
            yield sum(weight * field[0, axis, ..., span] for axis, weight in enumerate(weights) if weight).numpy()  # type: ignore[union-attr]

    write_channels(path, [component(row) for row in to_lps.tolist()], np.float32, grid, Layout(intent=LPS_VECTORS))


def read_displacement(path: Path) -> tuple[Tensor, Grid]:
    """Read a vector image as ITK, ANTs and elastix write it."""
    file = ImageFile.open(path)
    if file.components != 3 or math.prod(file.shape[3:]) != 3:
        raise InputError(
            f"{path}: not a vector image as ITK writes it, so its units and axes are unknown; its shape is {file.shape}"
        )
    grid = checked_grid(file.shape, file.affine, str(path))
    is_ras = file.header is not None and file.header["intent_code"] == RAS_VECTORS
    vectors = file.read().reshape(*grid.shape, 3, order="A")
    return in_voxels(vectors, grid.affine if is_ras else RAS_TO_LPS @ grid.affine, grid, path), grid


def write_learn2reg(path: Path, field: Tensor, grid: Grid, moving: Grid) -> None:
    """Write `(I, J, K, 3)` offsets from each fixed voxel's indices to indices of the moving array."""
    same_indices = Grid(grid.shape, np.eye(4))
    offsets = grid.positions_in(moving, field=field) - same_indices.positions_in(same_indices)
    vectors = offsets[0].movedim(0, -1).numpy()
    if path.suffix == ".npz":
        np.savez_compressed(path, vectors)
    else:
        write_nifti(path, [vectors], np.float32, grid, (3,))


def in_voxels(vectors: np.ndarray, affine: np.ndarray, grid: Grid, path: Path) -> Tensor:
    """A field from `(I, J, K, 3)` millimeters along the axes that `affine` maps the indices of `grid` to."""
    to_voxels = torch.tensor(np.linalg.inv(affine), dtype=torch.float32)
    field = empty_field(grid.shape)
    for span, _ in grid.slabs():
        slab = torch.from_numpy(np.array(vectors[:, :, span].T, np.float32, order="C"))[None]
        if not slab.sum().isfinite():
            raise InputError(f"{path}: the field holds values that are not finite")
        field[..., span] = map_vectors(to_voxels, slab).permute(0, 1, 4, 3, 2)
    return field
