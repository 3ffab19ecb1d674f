"""How a patient's anatomy differs at a second visit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.fields import affine_positions, compose, integrate, map_vectors, resize, resize_field, shrunk_shape
from monai_ext.fields.device import upload
from monai_ext.fields.simulation import growth_field, smooth_noise
from monai_ext.geometry import Grid


@dataclass(frozen=True)
class VisitMotion:
    """The deviations of a random change between two visits.

    Attributes:
        degrees: of the patient's rotation about each axis.
        shift: of the patient's position along each axis, in millimeters.
        elastic: of a smooth deformation, as a filling rectum or bladder causes, in millimeters.
        growth: of the logarithm of the volume of a central organ, and three times that of a lesion in it.
    """

    degrees: float = 3.0
    shift: float = 4.0
    elastic: float = 1.2
    growth: float = 0.12

    def __call__(self, grid: Grid, rng: np.random.Generator, device: torch.device | None = None) -> Tensor:
        """Return a `(1, 3, *grid.shape)` field in voxels, from the second visit to the first."""
        coarse = grid.resized([min(n, max(4, round(n * s / 3))) for n, s in zip(grid.shape, grid.spacing, strict=True)])
        shape, spacing, middle = coarse.shape, coarse.spacing, (np.array(coarse.shape) - 1) / 2
        velocity = torch.zeros(1, 3, *shape, device=device)
        for millimeters, strength in ((45, 1.0), (18, 0.4)):
            even = shrunk_shape((spacing * shape).tolist(), 3)
            noise = resize(smooth_noise(3, even, millimeters / 3, rng, device), shape)
            velocity += noise * (strength * self.elastic * rng.uniform(0.3, 1.5))
        field = integrate(map_vectors(upload(np.diag(1 / spacing), device), velocity), 3)
        for scatter, radii, share in ((3, (15, 30), 1), (10, (4, 9), 3)):
            center = middle + rng.normal(0, scatter, 3) / spacing
            ratio = float(np.exp(rng.normal(0, self.growth * share)))
            growth = growth_field(shape, spacing.tolist(), center.tolist(), rng.uniform(*radii), ratio, device)
            field = compose(field, growth)
        turn = Rotation.from_rotvec(rng.normal(0, self.degrees, 3), degrees=True).as_matrix() - np.eye(3)
        turn = turn * spacing / spacing[:, None]
        rigid = np.column_stack([turn, rng.normal(0, self.shift, 3) / spacing - turn @ middle])
        return resize_field(field + affine_positions(upload(rigid, device), shape), grid.shape)
