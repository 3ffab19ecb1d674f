"""A 3D image as the user gave it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import is_inside, map_vectors
from monai_ext.geometry.grid import Grid
from monai_ext.geometry.interpolation import KEEP_THE_TYPE, Interpolator, interpolator
from monai_ext.geometry.slices import Slices


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxel values `(I, J, K)` in their stored type, their grid, and a name for messages.

    Attributes:
        slices: where the file's voxels lie, if they were tilted or uneven, and so were resampled onto `grid`.
        dicom: the `DicomSeries` that it was read from, if any.
    """

    array: np.ndarray
    grid: Grid
    name: str
    slices: Slices | None = None
    dicom: Any = dataclasses.field(default=None, repr=False)

    def as_tensor(self) -> Tensor:
        """Return `(1, 1, I, J, K)` float32 on the CPU."""
        return torch.from_numpy(np.array(self.array, dtype=np.float32))[None, None]

    def moved(self, transform: np.ndarray) -> Scan:
        """The same voxels after a 4x4 transform of RAS millimeters."""
        return Scan(self.array, self.grid.moved(transform), self.name)

    def around(self, grid: Grid) -> Scan:
        """The part that reading on `grid` needs; at least two voxels along each axis."""
        low, high = grid.bounds_in(self.grid)
        start = np.clip(np.floor(low).astype(int) - 1, 0, np.subtract(self.grid.shape, 2))
        stop = np.clip(np.ceil(high).astype(int) + 2, start + 2, self.grid.shape)
        return Scan(self.array[*map(slice, start, stop)], self.grid.box(start, stop), self.name)

    def resampled(self, grid: Grid, field: Tensor | None = None, nearest: bool = False) -> np.ndarray:
        """Return the values at `x + field(x)` for each voxel x of `grid`; 0 outside the scan, as in ITK.

        Args:
            grid: where the result lives.
            field: `(1, 3, *grid.shape)` on the CPU, in voxels of `grid`. Without one, the headers alone decide.
            nearest: take the nearest voxel and keep the stored type, rather than interpolate to float32.
        """
        slabs = self.resampled_slabs(grid, field, "nearest" if nearest else "linear")
        return grid.joined(slabs, self.array.dtype if nearest else np.float32)

    def resampled_slabs(
        self, grid: Grid, field: Tensor | None = None, interpolation: str = "linear", fill: float = 0
    ) -> Iterator[np.ndarray]:
        """As `resampled`, for each of `grid.slabs()` in turn, with any `interpolator`, and `fill` outside the scan."""
        if field is None and grid.matches(self.grid):
            dtype = self.array.dtype if interpolation in KEEP_THE_TYPE else np.float32
            yield from (self.array[..., span].astype(dtype) for span, _ in grid.slabs())
            return
        read = self.reader(interpolation, fill)
        to_own_voxels = torch.tensor(grid.index_map(self.grid), dtype=torch.float32)
        for span, slab in grid.slabs():
            # Transposed, the work runs along memory in the order of the files.
            positions = slab.transposed().positions_in(self.grid)
            if field is not None:
                positions += map_vectors(to_own_voxels, field[..., span].permute(0, 1, 4, 3, 2))
            yield read(positions).T

    def reader(self, interpolation: str, fill: float) -> Interpolator:
        """An `interpolator` of this scan that gives `fill` outside it."""
        interpolate = interpolator(self.array, interpolation)

        def read(positions: Tensor) -> np.ndarray:
            outside = ~is_inside(positions, self.grid.shape)[0, 0].numpy()
            values = interpolate(positions)
            np.putmask(values, outside, fill)
            return values

        return read
