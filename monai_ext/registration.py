"""The result of registering a pair."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from monai_ext.data import Grid, Scan
from monai_ext.data.grid import empty_field
from monai_ext.displacement import Displacement
from monai_ext.fields import affine_positions, map_vectors
from monai_ext.fields.filters import filter_axes, interpolation_matrix
from monai_ext.metrics.deformation import determinant_map
from monai_ext.quality import WarpedPair, error_map, find_doubts
from monai_ext.transforms import Volume


@dataclass(frozen=True, eq=False)
class Registration:
    """One transform that takes each point of the fixed scan to the same anatomy in the moving scan.

    Attributes:
        fixed: the fixed scan.
        moving: the moving scan.
        field: `(1, 3, I, J, K)` on the CPU, on the fixed scan's grid and in its voxels, pre-alignment included. The
            fixed voxel x matches whatever the moving scan holds at the physical place of `x + field(x)`.
        driving_points: `(N, 3)` in LPS millimeters: where the network searched, if it is of that kind.
        volumes: both scans as the pipeline prepared them.
    """

    fixed: Scan
    moving: Scan
    field: Tensor
    driving_points: np.ndarray | None = None
    volumes: tuple[Volume, Volume] | None = None

    @property
    def displacement(self) -> Displacement:
        """The transform alone, to invert, compose or export."""
        return Displacement(self.field, self.fixed.grid)

    @cached_property
    def warped_pair(self) -> WarpedPair:
        """Both scans on a small grid, for the measures of quality."""
        fixed, moving = self.volumes or (Volume.from_scan(self.fixed), Volume.from_scan(self.moving))
        return WarpedPair.through(self.displacement, fixed, moving)

    def warp_image(self, image: Any = None) -> np.ndarray:
        """Return the moving image, or another in its physical space, on the fixed grid: float32, 0 outside it."""
        return self.displacement.warp_image(self.moving if image is None else image)

    def warp_labels(self, labels: Any) -> np.ndarray:
        """Return a label map of the moving scan on the fixed grid, with its own type and ids."""
        return self.displacement.warp_labels(labels)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` points of the fixed scan to the moving scan; both are in LPS millimeters."""
        return self.displacement.map_points(points)

    def save_displacement(self, path: str | Path) -> None:
        """Write the field as ITK, ANTs and 3D Slicer read it, to a `.nii` or `.nii.gz` file."""
        self.displacement.save(path)

    def determinant(self) -> np.ndarray:
        """Return det J on the fixed grid: the volume in the moving scan over that in the fixed scan."""
        return determinant_map(self.field)

    def volume_change(self) -> np.ndarray:
        """Return the local growth from the moving to the fixed scan on the fixed grid, in per cent; NaN in a fold."""
        change = self.determinant()
        change[change <= 0] = np.nan
        return np.subtract(np.divide(100, change, out=change), 100, out=change)

    @cached_property
    def error_map(self) -> tuple[Tensor, Grid]:
        """`uncertainty` as `(1, 1, I, J, K)` on a coarse grid, and that grid."""
        return error_map(self.warped_pair)

    def uncertainty(self) -> np.ndarray:
        """Return the error to expect at each voxel of the fixed grid, in millimeters."""
        errors, grid = self.error_map
        return _on_grid(errors.cpu(), grid, self.fixed.grid.transposed())[0, 0].numpy().T

    def doubts(self) -> list[str]:
        """The reasons, in plain words, not to trust this result; none if it looks right."""
        return find_doubts(self.warped_pair)


def join(affine: np.ndarray, field: Tensor, grid: Grid, fixed: Grid) -> Tensor:
    """Return one `(1, 3, *fixed.shape)` field on the CPU, in voxels of `fixed`.

    Args:
        affine: 4x4 in RAS millimeters; applied after `field`.
        field: in voxels of `grid`.
        grid: has the axes of `fixed`, in any order and sense.
        fixed: the fixed scan's grid.
    """
    deformation = map_vectors(field.new_tensor(grid.moved(affine).index_map(fixed)), field)
    total = empty_field(fixed.shape)
    for span, slab in fixed.slabs(2**21):
        slab = slab.transposed()
        offset = affine_positions(
            field.new_tensor(slab.moved(affine).index_map(fixed) - slab.index_map(fixed)), slab.shape
        )
        total[..., span] = offset.add_(_on_grid(deformation, grid, slab)).permute(0, 1, 4, 3, 2)
    return total


def _on_grid(volume: Tensor, grid: Grid, target: Grid) -> Tensor:
    """Interpolate between grids with parallel axes, one axis at a time; the edge's value continues."""
    to_grid = target.index_map(grid)
    sources = np.abs(to_grid[:3, :3]).argmax(0).tolist()
    volume, matrices = volume.permute(0, 1, *(2 + source for source in sources)), []
    for axis, source in enumerate(sources):
        positions = to_grid[source, axis] * np.arange(target.shape[axis]) + to_grid[source, 3]
        # Only the slices that are read.
        first, last = np.clip([np.floor(positions.min()), np.ceil(positions.max())], 0, grid.shape[source] - 1)
        volume = volume.narrow(2 + axis, int(first), int(last - first) + 1)
        matrices.append(interpolation_matrix(volume.new_tensor(positions - first), volume.shape[2 + axis]))
    return filter_axes(volume, matrices)
