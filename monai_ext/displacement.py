"""A transform as a field on a grid in physical space, and what can be done with it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.data import Grid, field_files, read_grid, read_labels, read_scan
from monai_ext.data.grid import RAS_TO_LPS, empty_field
from monai_ext.data.writing import staged
from monai_ext.fields import is_inside, map_vectors, sample, shrunk_shape
from monai_ext.fields.inversion import FieldSolver

_COARSE_INVERSE_VOXELS = 300_000


@dataclass(frozen=True, eq=False)
class Displacement:
    """Takes each point of the fixed space to the moving space, and so pulls moving images onto the fixed grid.

    Attributes:
        field: `(1, 3, I, J, K)` on the CPU, in voxels of `grid`: the voxel x goes to the place of `x + field(x)`.
        grid: the fixed grid.
    """

    field: Tensor
    grid: Grid

    @classmethod
    def identity(cls, grid: Grid) -> Displacement:
        """Leaves every point where the headers place it."""
        return cls(torch.zeros(()).expand(1, 3, *grid.shape), grid)

    @classmethod
    def read(cls, path: str | Path, reference: Any = None) -> Displacement:
        """Read a field of ITK, ANTs or elastix, or an ITK transform file.

        A transform that has no grid of its own, such as an affine one, needs the fixed image as `reference`.
        """
        if field_files.is_transform_file(Path(path)):
            return cls(*field_files.read_transform(Path(path), None if reference is None else read_grid(reference)))
        return cls(*field_files.read_displacement(Path(path)))

    def save(self, path: str | Path) -> None:
        """Write a vector image (`.nii`, `.nii.gz`) or an ITK transform file (`.h5`, `.tfm`)."""
        path = Path(path)
        write = field_files.write_transform if field_files.is_transform_file(path) else field_files.write_displacement
        with staged(path.parent) as scratch:
            write(scratch / path.name, self.field, self.grid)

    def save_learn2reg(self, path: str | Path, moving: Any) -> None:
        """Write Learn2Reg's voxel offsets (`.nii.gz`, `.npz`), which index the array of the `moving` image."""
        path = Path(path)
        with staged(path.parent) as scratch:
            field_files.write_learn2reg(scratch / path.name, self.field, self.grid, read_grid(moving))

    def warp_image(self, image: Any) -> np.ndarray:
        """Return an image of the moving space on the fixed grid: float32, 0 outside the image."""
        return read_scan(image).resampled(self.grid, self.field)

    def warp_labels(self, labels: Any) -> np.ndarray:
        """Return a label map of the moving space on the fixed grid, with its own type and ids."""
        return read_labels(labels).resampled(self.grid, self.field, nearest=True)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` fixed points to the moving space, both in LPS millimeters. Beyond the grid, its edge holds."""
        voxels = self._voxels(points)
        return self._points(voxels + sample(self.field, voxels[None])[0])

    def unmap_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` moving points to the fixed space, both in LPS millimeters."""
        return self._points(FieldSolver(self.field).solve(self._voxels(points).float()))

    def covers(self, points: np.ndarray) -> np.ndarray:
        """Whether the field is known at each of `(N, 3)` fixed points in LPS millimeters."""
        return is_inside(self._voxels(points)[None], self.grid.shape)[0, 0].numpy()

    def moving_box(self) -> Grid:
        """A grid with this one's axes and voxel size, over where its voxels go."""
        few = self.grid.resized([min(size, 32) for size in self.grid.shape])
        places = few.positions_in(self.grid)
        reached = (places + sample(self.field, places)).flatten(2)[0].numpy()
        margin = np.divide(self.grid.shape, few.shape) + 1
        return self.grid.box(np.floor(reached.min(1) - margin), np.ceil(reached.max(1) + margin))

    def inverse(self, moving: Any = None) -> Displacement:
        """The opposite direction, on the grid of the `moving` image or else on `moving_box`."""
        grid = self.moving_box() if moving is None else read_grid(moving)
        solver = FieldSolver(self.field)
        coarse = grid.resized(shrunk_shape(grid.shape, max(1, np.cbrt(np.prod(grid.shape) / _COARSE_INVERSE_VOXELS))))
        targets = coarse.positions_in(self.grid)
        guesses = solver.solve(targets[0].flatten(1)).view_as(targets) - targets
        to_own_voxels = torch.tensor(self.grid.index_map(grid), dtype=torch.float32)
        field = empty_field(grid.shape)
        for span, slab in grid.slabs():
            targets = slab.positions_in(self.grid)
            start = targets + sample(guesses, slab.positions_in(coarse))
            sources = solver.solve(targets[0].flatten(1), start[0].flatten(1)).view_as(targets)
            field[..., span] = map_vectors(to_own_voxels, sources - targets)
        return Displacement(field, grid)

    def then(self, other: Displacement) -> Displacement:
        """Points go through this field and then through `other`, whose fixed space is this one's moving space."""
        to_own_voxels = torch.tensor(other.grid.index_map(self.grid), dtype=torch.float32)
        field = empty_field(self.grid.shape)
        for span, slab in self.grid.slabs():
            first = self.field[..., span]
            second = sample(other.field, slab.positions_in(other.grid, field=first))
            field[..., span] = first + map_vectors(to_own_voxels, second)
        return Displacement(field, self.grid)

    def on(self, grid: Grid) -> Displacement:
        """The same transform on another grid."""
        return self if grid.matches(self.grid) else Displacement.identity(grid).then(self)

    def _voxels(self, points: np.ndarray) -> Tensor:
        return torch.from_numpy(apply_affine(np.linalg.inv(RAS_TO_LPS @ self.grid.affine), points).T)

    def _points(self, voxels: Tensor) -> np.ndarray:
        return np.asarray(apply_affine(RAS_TO_LPS @ self.grid.affine, voxels.numpy().T))
