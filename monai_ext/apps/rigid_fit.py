"""The last fraction of a voxel of a rigid fit between two volumes of one series.

The pipeline's rigid fit compares features on a coarse isotropic grid. Here the volumes' own voxels are compared, and
each neighborhood may have any brightness and either sign of contrast.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.fields import affine_positions, sample, smooth
from monai_ext.fields.correlation import ramp
from monai_ext.fields.device import full_precision, upload
from monai_ext.geometry import Grid, Volume


@dataclass(frozen=True)
class RigidFit:
    """Gauss-Newton steps on the local correlation. Lengths are in voxels of a grid with the volumes' own axes.

    Attributes:
        voxels: the most that this grid has.
        blur: against noise and aliasing.
        window: the width of a neighborhood.
        noise: local variance below this share of the mean counts as flat.
        perfect: the share of unexplained variance at which a neighborhood counts as matched.
        iterations: the most steps.
    """

    voxels: int = 400_000
    blur: float = 0.8
    window: float = 2.0
    noise: float = 0.05
    perfect: float = 0.1
    iterations: int = 12

    @torch.no_grad()
    def __call__(self, fixed: Volume, moving: Volume, start: np.ndarray) -> np.ndarray:
        """Improve `start`, a rigid 4x4 matrix from fixed to moving in RAS millimeters that is within about a voxel."""
        grid, spacing = fixed.grid, fixed.grid.spacing.min()
        while np.prod(grid.shape) > self.voxels:
            grid = fixed.grid.resized(fixed.grid.shape_at(spacing := 1.05 * spacing))
        # Both are read midway, so that interpolation blurs them alike.
        turn = Rotation.from_matrix(start[:3, :3]).as_rotvec()
        back = _rigid(-turn / 2, (grid.center - apply_affine(start, grid.center)) / 2, grid.center)
        here, blurred = _view(self._blurred(fixed, grid), grid.moved(back)), self._blurred(moving, grid)
        there, reach = start @ back, np.linalg.norm(grid.shape * grid.spacing) / 2
        for _ in range(self.iterations):
            turn, shift = np.split(self._step(here, _view(blurred, grid.moved(there)), grid), 2)
            there = there @ _rigid(turn, shift, grid.center)
            if np.linalg.norm(shift) + reach * np.linalg.norm(turn) < 0.005 * spacing:
                break
        return np.asarray(there @ np.linalg.inv(back))

    def _blurred(self, volume: Volume, grid: Grid) -> Volume:
        widths = (self.blur * np.maximum(grid.spacing / volume.grid.spacing, 1)).tolist()
        return Volume(smooth(volume.image, widths), ramp(smooth(volume.mask, widths), 0.5, 1), volume.grid)

    def _step(self, here: tuple[Tensor, Tensor], there: tuple[Tensor, Tensor], grid: Grid) -> np.ndarray:
        """Return a rotation vector about the grid's center and a shift, in radians and RAS millimeters."""
        shared = here[1] * there[1]
        cover = smooth(shared, self.window) + 1e-6

        def local(values: Tensor) -> Tensor:
            return smooth(values * shared, self.window) / cover

        def standardized(image: Tensor) -> Tensor:
            detail = image - local(image)
            variance = local(detail.square())
            return detail * (variance + self.noise * variance.mean() + 1e-12).rsqrt()

        first, second = standardized(here[0]), standardized(there[0])
        correlation = local(first * second) * (local(first.square()) * local(second.square()) + 1e-12).rsqrt()
        weights = (shared * correlation.abs() / (1 + self.perfect - correlation.square())).flatten()
        signs = correlation.sign().flatten()
        with full_precision(first):
            to_millimeters = upload(np.linalg.inv(grid.affine[:3, :3]).T, first.device)
            own, other = (to_millimeters @ torch.stack(torch.gradient(one)).flatten(1) for one in (first, second))
            arms = affine_positions(upload(from_matvec(np.eye(3), -grid.center) @ grid.affine, own.device), grid.shape)

            def per_parameter(slopes: Tensor) -> Tensor:
                return torch.cat([torch.linalg.cross(arms[0].flatten(1), slopes, dim=0), slopes])

            # Each image meets only the other's slopes, so neither its noise nor its contrast pulls by itself.
            pull = per_parameter(first.flatten() * other - second.flatten() * own) @ (weights * signs / 2)
            slopes = per_parameter((signs * own + other) / 2)
            normal = ((slopes * weights) @ slopes.t()).double().cpu().numpy()
        return np.linalg.solve(normal + np.diag(1e-4 * normal.diagonal() + 1e-9), pull.cpu().numpy())


def _view(volume: Volume, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the image and its weights, each `(I, J, K)` on `grid`. The outermost voxels' blur is one-sided."""
    positions = grid.positions_in(volume.grid, volume.image.device)
    image, weights = sample(torch.cat([volume.image, volume.mask], dim=1), positions)[0]
    for along, size in zip(positions[0], volume.grid.shape, strict=True):
        weights = weights * ramp(torch.minimum(along, size - 1 - along), 0.5, 1.5)
    return image, weights


def _rigid(turn: np.ndarray, shift: np.ndarray, center: np.ndarray) -> np.ndarray:
    rotation = Rotation.from_rotvec(turn).as_matrix()
    return np.asarray(from_matvec(rotation, center + shift - rotation @ center))
