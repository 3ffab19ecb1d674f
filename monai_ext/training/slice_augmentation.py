"""Random views of thick slices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from monai_ext.data import Augmentation
from monai_ext.geometry import Grid


@dataclass(frozen=True)
class SliceAugmentation(Augmentation):
    """Turns and stretches a view only within its slices, since a tilt would blur them into each other.

    Attributes:
        axis: of the view's grid, across the slices.
    """

    axis: int = 2

    def place(self, grid: Grid, rng: np.random.Generator, strength: float = 1.0) -> Grid:
        axes = grid.affine[:3, :3] / grid.spacing
        stretch = np.exp(strength * (rng.normal(0, self.scale) + rng.normal(0, self.scale / 2, 3)))
        stretch[self.axis] = 1
        turn = Rotation.from_rotvec(axes[:, self.axis] * strength * rng.normal(0, self.degrees), degrees=True)
        linear = turn.as_matrix() @ axes @ np.diag(stretch) @ np.linalg.inv(axes)
        return grid.moved(from_matvec(linear, grid.center - linear @ grid.center))
