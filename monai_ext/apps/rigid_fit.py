"""The last fraction of a voxel of a rigid fit between two volumes of one series.

The pipeline's rigid fit compares features on a coarse isotropic grid. Here the volumes' own voxels are compared, and
each neighborhood may have any brightness and either sign of contrast.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.fields import affine_positions, smooth
from monai_ext.fields.correlation import ramp
from monai_ext.fields.device import full_precision, upload
from monai_ext.fields.filters import filter_axes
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
    blur: float = 0.65
    window: float = 1.2
    noise: float = 0.05
    perfect: float = 0.05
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
        here, there = grid.moved(back), start @ back
        first, blurred = self._blurred(fixed, grid, back).sampled(here), self._blurred(moving, grid, there)
        reach = np.linalg.norm(grid.shape * grid.spacing) / 2
        for _ in range(self.iterations):
            turn, shift = np.split(self._step(first, blurred.sampled(grid.moved(there)), grid), 2)
            there = there @ _rigid(turn, shift, grid.center)
            if np.linalg.norm(shift) + reach * np.linalg.norm(turn) < 0.005 * spacing:
                break
        return np.asarray(there @ np.linalg.inv(back))

    def _blurred(self, volume: Volume, grid: Grid, matrix: np.ndarray) -> Volume:
        """The part around `grid.moved(matrix)`, in voxels half as large as those of `grid`, whose axes it has.

        Reading linearly between the volume's own voxels would overstate a small shift.
        """
        fine = grid.resized([2 * size for size in grid.shape])
        low, high = grid.moved(matrix).bounds_in(fine)
        fine = fine.box(np.floor(low) - 2, np.ceil(high) + 3)
        to_own, kernels, rims = fine.index_map(volume.grid), [], []
        for axis, size in enumerate(volume.grid.shape):
            places = to_own[axis, axis] * torch.arange(fine.shape[axis], device=volume.image.device) + to_own[axis, 3]
            distances = (places[:, None] - torch.arange(size, device=places.device)) / (2 * to_own[axis, axis])
            kernels.append(F.normalize(torch.exp(-0.5 * (distances / self.blur) ** 2) * (distances.abs() < 3), p=1))
            # The blur of the outermost voxels is one-sided.
            rims.append(ramp(torch.minimum(places, size - 1 - places), 0.5, 1.5))
        image, mask = (filter_axes(one, kernels) for one in (volume.image, volume.mask))
        return Volume(image, ramp(mask, 0.5, 1) * torch.einsum("i,j,k->ijk", *rims), fine)

    def _step(self, here: tuple[Tensor, Tensor], there: tuple[Tensor, Tensor], grid: Grid) -> np.ndarray:
        """From two images with their masks, each `(1, 1, *grid.shape)`, a step from the first toward the second.

        It is a rotation vector about the grid's center in radians, and then a shift in RAS millimeters.
        """
        shared = (here[1] * there[1])[0, 0]
        cover = smooth(shared, self.window) + 1e-6

        def local(values: Tensor) -> Tensor:
            return smooth(values * shared, self.window) / cover

        def standardized(image: Tensor) -> Tensor:
            detail = image - local(image)
            variance = local(detail.square())
            return detail * (variance + self.noise * variance.mean() + 1e-12).rsqrt()

        first, second = standardized(here[0][0, 0]), standardized(there[0][0, 0])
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


def _rigid(turn: np.ndarray, shift: np.ndarray, center: np.ndarray) -> np.ndarray:
    rotation = Rotation.from_rotvec(turn).as_matrix()
    return np.asarray(from_matvec(rotation, center + shift - rotation @ center))
