"""A voxel grid placed in physical space."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.orientations import inv_ornt_aff, io_orientation
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import affine_positions, map_vectors
from monai_ext.fields.device import upload

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Its own inverse."""


def is_sheared(affine: np.ndarray) -> bool:
    directions = affine[:3, :3] / np.maximum(voxel_sizes(affine), 1e-12)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)


def empty_field(shape: Sequence[int]) -> Tensor:
    """Return `(1, 3, I, J, K)` laid out as files are, with I the fastest axis, so that `Grid.slabs` are contiguous."""
    return torch.empty(1, 3, *shape[::-1]).permute(0, 1, 4, 3, 2)


@dataclass(frozen=True, eq=False)
class Grid:
    """`shape` voxels, and the 4x4 `affine` from their indices to RAS millimeters."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.asarray(voxel_sizes(self.affine))

    @property
    def volume(self) -> float:
        """In cubic millimeters."""
        return float(abs(np.linalg.det(self.affine)) * np.prod(self.shape))

    @property
    def center(self) -> np.ndarray:
        """In RAS millimeters."""
        return np.asarray(apply_affine(self.affine, (np.array(self.shape) - 1) / 2))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same voxels, but for rounding."""
        return self.shape == other.shape and np.allclose(self.index_map(other), np.eye(4), atol=1e-4)

    def transposed(self) -> Grid:
        """The same voxels, indexed K, J, I."""
        return Grid(self.shape[::-1], self.affine[:, [2, 1, 0, 3]])

    def index_map(self, other: Grid) -> np.ndarray:
        """The 4x4 matrix from this grid's voxel indices to `other`'s."""
        return np.linalg.inv(other.affine) @ self.affine

    def positions_in(self, other: Grid, device: torch.device | None = None, field: Tensor | None = None) -> Tensor:
        """Return `(1, 3, *shape)`: where each voxel x lies in `other`, in `other`'s voxels.

        With a `(1, 3, *shape)` field in this grid's voxels, it is where `x + field(x)` lies.
        """
        matrix = upload(self.index_map(other), device)
        positions = affine_positions(matrix, self.shape)
        return positions if field is None else positions + map_vectors(matrix, field)

    def bounds_in(self, other: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest corner of the box around this grid's extent, in `other`'s voxels."""
        corners = np.array(list(itertools.product(*((-0.5, size - 0.5) for size in self.shape))))
        mapped = apply_affine(self.index_map(other), corners)
        return mapped.min(0), mapped.max(0)

    def overlaps(self, other: Grid) -> bool:
        """Whether the box around this grid reaches `other`."""
        low, high = self.bounds_in(other)
        return not ((high < 0).any() or (low > other.shape).any())

    def moved(self, transform: np.ndarray) -> Grid:
        """The same voxels after a 4x4 transform of RAS millimeters."""
        return Grid(self.shape, transform @ self.affine)

    def box(self, start: Sequence[int] | np.ndarray, stop: Sequence[int] | np.ndarray) -> Grid:
        """The voxels from index `start` to before `stop`, which may reach beyond this grid."""
        shape = tuple(int(high - low) for low, high in zip(start, stop, strict=True))
        return Grid(shape, self.affine @ from_matvec(np.eye(3), np.asarray(start)))

    def resized(self, shape: Sequence[int]) -> Grid:
        """`shape` voxels over the same extent, as `fields.resize` places them."""
        scale = np.divide(self.shape, shape)
        return Grid(tuple(shape), self.affine @ from_matvec(np.diag(scale), (scale - 1) / 2))

    def shape_at(self, spacing: float) -> tuple[int, ...]:
        """The shape at which no axis is finer than `spacing` millimeters."""
        sizes = np.round(self.shape * np.minimum(self.spacing / spacing, 1))
        return tuple(max(2, int(size)) for size in sizes)

    def covering(self, low: np.ndarray, high: np.ndarray, spacing: float) -> Grid:
        """An isotropic grid along this one's axes, centered on the box between two corners in this grid's voxels."""
        step = spacing / self.spacing
        shape = np.maximum(np.round((high - low) / step), 4).astype(int)
        first = (low + high) / 2 - (shape - 1) / 2 * step
        return Grid(tuple(shape.tolist()), self.affine @ from_matvec(np.diag(step), first))

    def box_around(self, place: np.ndarray, shape: Sequence[int], spacing: float) -> Grid:
        """An isotropic grid along the canonical axes, centered as near to a RAS `place` as fits in this one."""
        axes = self.canonical()
        half, middle = np.multiply(shape, spacing) / axes.spacing / 2, (np.array(axes.shape) - 1) / 2
        room = np.maximum(middle + 0.5 - half, 0)
        center = np.clip(apply_affine(np.linalg.inv(axes.affine), place), middle - room, middle + room)
        return axes.covering(center - half, center + half, spacing)

    def canonical(self) -> Grid:
        """The same voxels, indexed in the order and sense nearest to right, anterior, superior."""
        orientation = io_orientation(self.affine)
        shape = tuple(self.shape[axis] for axis in np.argsort(orientation[:, 0]))
        return Grid(shape, self.affine @ inv_ornt_aff(orientation, self.shape))

    def slabs(self, voxels: int = 2**19) -> list[tuple[slice, Grid]]:
        """Split the last axis into pieces of about `voxels`, so that work on a large grid needs little memory."""
        rows, columns, depth = self.shape
        thickness = max(1, voxels // (rows * columns))
        spans = [slice(start, min(start + thickness, depth)) for start in range(0, depth, thickness)]
        return [(span, self.box((0, 0, span.start), (rows, columns, span.stop))) for span in spans]

    def joined(self, slabs: Iterable[np.ndarray], dtype: Any) -> np.ndarray:
        """One array from the values on each of `slabs()`."""
        result = np.empty(self.shape, dtype, order="F")
        for (span, _), slab in zip(self.slabs(), slabs, strict=True):
            result[..., span] = slab
        return result


def checked_grid(shape: tuple[int, ...], affine: np.ndarray, name: str, may_be_sheared: bool = False) -> Grid:
    """The grid of the first three axes, if ITK could place it, or could but for a shear that is allowed."""
    if len(shape) < 3 or min(shape[:3]) < 2 or affine.shape != (4, 4):
        raise InputError(f"{name}: not a 3D image with one value per voxel; its shape is {shape}")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{name}: its voxel-to-world matrix is singular")
    if is_sheared(affine) and not may_be_sheared:
        raise InputError(
            f"{name}: its axes are not perpendicular, as after a gantry tilt; "
            "a scan can be given as a file, and anything else has to be resampled first"
        )
    return Grid(tuple(int(size) for size in shape[:3]), affine)
