"""A 3D image as the user gave it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.grid import Grid
from monai_ext.fields import is_inside, sample


@dataclass(frozen=True, eq=False)
class Scan:
    """Voxel values `(I, J, K)` in their stored type, their grid, and a name for messages."""

    array: np.ndarray
    grid: Grid
    name: str

    def as_tensor(self) -> Tensor:
        """Return `(1, 1, I, J, K)` float32 on the CPU."""
        return torch.from_numpy(np.array(self.array, dtype=np.float32))[None, None]

    def resampled(self, grid: Grid, field: Tensor | None = None, nearest: bool = False) -> np.ndarray:
        """Return the values at `x + field(x)` for each voxel x of `grid`; 0 outside the scan, as in ITK.

        Args:
            grid: where the result lives.
            field: `(1, 3, *grid.shape)` on the CPU, in voxels of `grid`. Without one, the headers alone decide.
            nearest: take the nearest voxel and keep the stored type, rather than interpolate to float32.
        """
        result = np.empty(grid.shape, self.array.dtype if nearest else np.float32, order="F")
        volume = None if nearest else self.as_tensor()
        for span, slab in grid.slabs():
            positions = slab.positions_in(self.grid, field=None if field is None else field[..., span])
            if volume is None:
                index = (positions[0] + 0.5).floor().long()
                values = self.array[tuple(index[a].clamp(0, n - 1).numpy() for a, n in enumerate(self.grid.shape))]
            else:
                values = sample(volume, positions)[0, 0].numpy()
            result[..., span] = np.where(is_inside(positions, self.grid.shape)[0, 0].numpy(), values, 0)
        return result
