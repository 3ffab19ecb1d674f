"""The result of registering a pair."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.data import Grid, Scan, read_labels, read_scan
from monai_ext.data.grid import RAS_TO_LPS
from monai_ext.data.writing import staged, write_displacement
from monai_ext.fields import affine_positions, map_vectors, sample


@dataclass(frozen=True, eq=False)
class Registration:
    """One transform that takes each point of the fixed scan to the same anatomy in the moving scan.

    Attributes:
        fixed: the fixed scan.
        moving: the moving scan.
        field: `(1, 3, I, J, K)` on the CPU, on the fixed scan's grid and in its voxels, pre-alignment included. The
            fixed voxel x matches whatever the moving scan holds at the physical place of `x + field(x)`.
    """

    fixed: Scan
    moving: Scan
    field: Tensor

    @classmethod
    def from_working_grid(
        cls, fixed: Scan, moving: Scan, affine: np.ndarray, field: Tensor, grid: Grid
    ) -> Registration:
        """Join a field on `grid`, in its voxels, with the `affine` in RAS millimeters that is applied after it."""

        def as_tensor(matrix: np.ndarray) -> Tensor:
            return torch.tensor(matrix, dtype=torch.float32, device=field.device)

        to_fixed_voxels = as_tensor(grid.moved(affine).index_map(fixed.grid))
        deformation = map_vectors(to_fixed_voxels, field)
        total = torch.empty(1, 3, *fixed.grid.shape)
        for span, slab in fixed.grid.slabs():
            affine_offset = slab.moved(affine).index_map(fixed.grid) - slab.index_map(fixed.grid)
            positions = slab.positions_in(grid, field.device)
            total[..., span] = sample(deformation, positions) + affine_positions(as_tensor(affine_offset), slab.shape)
        return cls(fixed, moving, total)

    def warp_image(self, image: Any = None) -> np.ndarray:
        """Return the moving image, or another in its physical space, on the fixed grid: float32, 0 outside it."""
        return (self.moving if image is None else read_scan(image)).resampled(self.fixed.grid, self.field)

    def warp_labels(self, labels: Any) -> np.ndarray:
        """Return a label map of the moving scan on the fixed grid, with its own type and ids."""
        return read_labels(labels).resampled(self.fixed.grid, self.field, nearest=True)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Take `(N, 3)` points of the fixed scan to the moving scan; both are in LPS millimeters."""
        to_lps = RAS_TO_LPS @ self.fixed.grid.affine
        voxels = apply_affine(np.linalg.inv(to_lps), points)
        offsets = sample(self.field, torch.from_numpy(voxels.T)[None])[0].numpy().T
        return np.asarray(apply_affine(to_lps, voxels + offsets))

    def save_displacement(self, path: str | Path) -> None:
        """Write the field as ITK, ANTs and 3D Slicer read it, to a `.nii` or `.nii.gz` file."""
        path = Path(path)
        with staged(path.parent) as scratch:
            write_displacement(scratch / path.name, self.field, self.fixed.grid)
