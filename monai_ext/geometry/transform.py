"""The one kind of transform: an affine part and an optional field."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import affine_positions, is_inside, map_vectors, sample, shrunk_shape
from monai_ext.fields.inversion import FieldSolver
from monai_ext.geometry.grid import RAS_TO_LPS, Grid, empty_field
from monai_ext.geometry.resampling import along_axes
from monai_ext.geometry.scan import Scan

_COARSE_INVERSE_VOXELS = 300_000
_ROUNDING_VOXELS = 5e-3


@dataclass(frozen=True, eq=False)
class SpatialTransform:
    """Takes each point of the fixed space to the moving space, and so pulls moving images onto the fixed grid.

    Attributes:
        vectors: `(1, 3, I, J, K)` on the CPU, in voxels of `grid`: the voxel x goes to the place of `x + vectors(x)`,
            affine part included. `None` for a transform that is only affine.
        grid: the fixed grid. A transform that is only affine needs none until it warps an image.
        matrix: the affine part, 4x4 in RAS millimeters. Beyond the grid it acts alone, as in ITK.
    """

    vectors: Tensor | None = None
    grid: Grid | None = None
    matrix: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(4))

    @classmethod
    def from_parts(cls, matrix: np.ndarray, deformation: Tensor, working: Grid, grid: Grid) -> Self:
        """A `(1, 3, ...)` deformation in voxels of `working`, followed by `matrix`, on the fixed `grid`.

        `working` has the axes of `grid`, in any order and sense. Beyond it, its edge's vectors continue.
        """
        deformation = map_vectors(deformation.new_tensor(working.moved(matrix).index_map(grid)), deformation)
        total = empty_field(grid.shape)
        for span, slab in grid.slabs(2**21):
            slab = slab.transposed()
            offsets = _affine_offsets(matrix, slab, grid, deformation.device)
            total[..., span] = offsets.add_(along_axes(deformation, working, slab)).permute(0, 1, 4, 3, 2)
        return cls(total, grid, matrix)

    @property
    def affine(self) -> np.ndarray:
        """The affine part, 4x4 in LPS millimeters, fixed to moving."""
        return RAS_TO_LPS @ self.matrix @ RAS_TO_LPS

    @property
    def fixed_grid(self) -> Grid:
        if self.grid is None:
            raise InputError("this transform has no grid; give the fixed image as --reference")
        return self.grid

    @cached_property
    def field(self) -> Tensor:
        """The whole transform as `(1, 3, I, J, K)` on the CPU, in voxels of `grid`, fixed to moving."""
        if self.vectors is not None:
            return self.vectors
        grid = self.fixed_grid
        return _affine_offsets(self.matrix, grid.transposed(), grid).permute(0, 1, 4, 3, 2)

    def pull(self, scan: Scan, interpolation: str = "linear", fill: float = 0) -> Iterator[np.ndarray]:
        """Yield a scan of the moving space on each of `grid.slabs()`; see `Scan.resampled_slabs`."""
        if self.vectors is None:
            scan = scan.moved(np.linalg.inv(self.matrix))
        return scan.resampled_slabs(self.fixed_grid, self.vectors, interpolation, fill)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` fixed points to the moving space, both in LPS millimeters."""
        if self.vectors is None:
            return np.asarray(apply_affine(self.affine, points))
        voxels = self._voxels(points)
        return self._points(voxels + self._offsets(voxels[None, :, :, None, None])[0, :, :, 0, 0])

    def unmap_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` moving points to the fixed space, both in LPS millimeters.

        Where no fixed point goes to one, because a field ends abruptly, the field is continued smoothly.
        """
        by_affine = np.asarray(apply_affine(np.linalg.inv(self.affine), points))
        if self.vectors is None:
            return by_affine
        solved = self._points(FieldSolver(self.vectors).solve(self._voxels(points).float()))
        return np.where((self.covers(solved) | self.covers(by_affine))[:, None], solved, by_affine)

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Whether the transform is known at each of `(N, 3)` fixed points in LPS millimeters."""
        if self.vectors is None:
            return np.ones(len(points), bool)
        return is_inside(self._voxels(points)[None], self.fixed_grid.shape)[0, 0].numpy()

    def moving_box(self) -> Grid:
        """A grid with this one's axes and voxel size, over where its voxels go."""
        grid = self.fixed_grid
        few = grid.resized([min(size, 32) for size in grid.shape])
        places = few.positions_in(grid)
        reached = (places + self._offsets(places)).flatten(2)[0].numpy()
        margin = np.divide(grid.shape, few.shape) + 1
        return grid.box(np.floor(reached.min(1) - margin), np.ceil(reached.max(1) + margin))

    def inverse(self, moving: Grid | None = None) -> Self:
        """The opposite direction, on the `moving` grid or else on `moving_box`."""
        grid, matrix = moving or (self.grid and self.moving_box()), np.linalg.inv(self.matrix)
        if self.vectors is None or grid is None:
            return type(self)(None, grid, matrix)
        solver, own = FieldSolver(self.vectors), self.fixed_grid
        coarse = grid.resized(shrunk_shape(grid.shape, max(1, np.cbrt(np.prod(grid.shape) / _COARSE_INVERSE_VOXELS))))
        targets = coarse.positions_in(own)
        guesses = solver.solve(targets[0].flatten(1)).view_as(targets) - targets
        to_new_voxels = torch.tensor(own.index_map(grid), dtype=torch.float32)
        field = empty_field(grid.shape)
        for span, slab in grid.slabs():
            targets = slab.positions_in(own)
            start = targets + sample(guesses, slab.positions_in(coarse))
            sources = solver.solve(targets[0].flatten(1), start[0].flatten(1)).view_as(targets)
            field[..., span] = map_vectors(to_new_voxels, sources - targets)
        return type(self)(field, grid, matrix)

    def then(self, other: SpatialTransform) -> Self:
        """Points go through this transform and then through `other`, whose fixed space is this one's moving space."""
        matrix = other.matrix @ self.matrix
        if self.vectors is None and other.vectors is None:
            return type(self)(None, self.grid, matrix)
        grid = self.grid or SpatialTransform(None, other.grid, np.linalg.inv(self.matrix)).moving_box()
        other = other if other.grid else replace(other, grid=grid)
        to_own_voxels = torch.tensor(other.fixed_grid.index_map(grid), dtype=torch.float32)
        field = empty_field(grid.shape)
        for span, slab in grid.slabs():
            first = _affine_offsets(self.matrix, slab, grid) if self.vectors is None else self.vectors[..., span]
            second = other._offsets(slab.positions_in(other.fixed_grid, field=first))
            field[..., span] = first + map_vectors(to_own_voxels, second)
        return type(self)(field, grid, matrix)

    def on(self, grid: Grid) -> Self:
        """The same transform on another fixed grid."""
        return self if self.grid and grid.matches(self.grid) else type(self)(None, grid).then(self)

    def nearest_affine(self) -> Self:
        """The affine transform that fits this one best over its grid, by least squares."""
        if self.vectors is None:
            return self
        grid, fit = self.fixed_grid, np.vstack([FieldSolver(self.vectors).affine.numpy(), [0, 0, 0, 1]])
        return type(self)(None, grid, grid.affine @ fit @ np.linalg.inv(grid.affine))

    def simplified(self) -> Self:
        """Without its field, if that holds nothing but an affine transform."""
        if self.vectors is None:
            return self
        fit, grid = self.nearest_affine(), self.fixed_grid
        errors = (self.vectors[..., span] - _affine_offsets(fit.matrix, slab, grid) for span, slab in grid.slabs())
        return fit if all(error.abs().max() < _ROUNDING_VOXELS for error in errors) else self

    def _offsets(self, positions: Tensor) -> Tensor:
        """Where `(1, 3, I, J, K)` positions go, less themselves; all in voxels of `grid`."""
        grid = self.fixed_grid
        change = positions.new_tensor(grid.moved(self.matrix).index_map(grid) - np.eye(4))
        by_affine = map_vectors(change, positions).add_(change[:3, 3, None, None, None])
        if self.vectors is None:
            return by_affine
        return torch.where(is_inside(positions, grid.shape), sample(self.vectors, positions), by_affine)

    def _voxels(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy(apply_affine(np.linalg.inv(RAS_TO_LPS @ self.fixed_grid.affine), points).T)

    def _points(self, voxels: Tensor) -> np.ndarray:
        return np.asarray(apply_affine(RAS_TO_LPS @ self.fixed_grid.affine, voxels.numpy().T))


def _affine_offsets(matrix: np.ndarray, part: Grid, grid: Grid, device: torch.device | None = None) -> Tensor:
    """Return `(1, 3, *part.shape)`: how far a 4x4 RAS matrix moves each voxel of `part`, in voxels of `grid`."""
    change = part.moved(matrix).index_map(grid) - part.index_map(grid)
    return affine_positions(torch.tensor(change, dtype=torch.float32, device=device), part.shape)
