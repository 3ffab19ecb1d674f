"""The shape that lies in the middle of a cohort, from the transforms between one reference and each scan."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.fields import (
    clamp_inside,
    is_inside,
    jacobian_determinant,
    map_vectors,
    sample,
    smooth,
    unfold,
    voxel_grid,
)
from monai_ext.fields.inversion import FieldSolver
from monai_ext.geometry import Grid, SpatialTransform
from monai_ext.geometry.affines import nearest_rigid

_VOXELS, _ROOM = 150_000, 0.15
"""The size of the grid for the shape, and how far it reaches beyond the reference on each side."""
_MOST_DEGREES, _LEAST_COVERAGE, _VOLUME_STEPS = 30, 0.5, 6


def continued(transform: SpatialTransform, grid: Grid, through: Tensor | None = None) -> Tensor:
    """Return `(1, 3, *grid.shape)` in its voxels: the `transform` there, after the field `through` of the same kind.

    Beyond the transform's own grid its deformation continues as at the edge, so that there is no step.
    """
    own = transform.fixed_grid
    places = grid.positions_in(own, field=through)
    edge = clamp_inside(places, own.shape)
    linear = places.new_tensor(own.moved(transform.matrix).index_map(own) - np.eye(4))
    offsets = sample(transform.field, edge) + map_vectors(linear, places - edge)
    offsets = map_vectors(places.new_tensor(own.index_map(grid)), offsets)
    return offsets if through is None else offsets + through


@dataclass
class MeanShape:
    """Takes one scan at a time, so that memory does not grow with the cohort."""

    reference: Grid
    _poses: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        shape = np.array(self.reference.shape)
        spacing = np.cbrt(self.reference.volume * (1 + 2 * _ROOM) ** 3 / _VOXELS)
        spacing = max(spacing, self.reference.spacing.min())
        self.grid = self.reference.covering(-_ROOM * shape - 0.5, (1 + _ROOM) * shape - 0.5, spacing)
        self._fields, self._volumes, self._coverage = (torch.zeros(1, size, *self.grid.shape) for size in (3, 1, 1))

    def add(self, transform: SpatialTransform, data: Grid) -> None:
        """`transform` goes from the reference to a scan, whose data lie within the box `data`."""
        offsets = continued(transform, self.grid)
        self._poses.append(nearest_rigid(transform.matrix, self.reference.center))
        # Turns are averaged by themselves: the mean of their matrices would shrink.
        unposed = self.grid.moved(self._poses[-1])
        self._fields += self.grid.positions_in(unposed, field=offsets) - voxel_grid(self.grid.shape)
        self._volumes += jacobian_determinant(offsets).clamp(min=0)
        self._coverage += is_inside(self.grid.positions_in(data, field=offsets), data.shape)

    def to_reference(self) -> SpatialTransform:
        """From the mean shape, on a coarse grid over what half of the scans cover, to the reference."""
        count, grid = len(self._poses), self.grid
        voxels = voxel_grid(grid.shape)
        solver = FieldSolver(self._fields / count)
        places = self._with_mean_volumes(solver.solve(voxels[0].flatten(1)).view_as(voxels))
        covered = (sample(self._coverage, places) >= _LEAST_COVERAGE * count - 1e-3)[0, 0].nonzero().numpy()
        start, stop = (covered.min(0), covered.max(0) + 1) if len(covered) else (np.zeros(3, int), grid.shape)
        shape = SpatialTransform(places - voxels, grid)
        part = (places - voxels)[:, :, *map(slice, start, stop)].contiguous()
        pose = self._mean_pose()
        unpose = SpatialTransform(None, grid.box(start, stop).moved(pose), np.linalg.inv(pose))
        return unpose.then(SpatialTransform(part, grid.box(start, stop), shape.nearest_affine().matrix))

    def _with_mean_volumes(self, places: Tensor) -> Tensor:
        """Adjust `(1, 3, I, J, K)` positions in the reference until each voxel has its mean volume in the scans.

        The mean of the positions alone has the mean lengths, and so less than the mean volume of an organ that varies.
        """
        voxels, volumes = voxel_grid(self.grid.shape), self._volumes / len(self._poses)
        offsets = unfold(places - voxels)
        for _ in range(_VOLUME_STEPS):
            ratio = smooth(sample(volumes, voxels + offsets) * jacobian_determinant(offsets), 1.0).clamp(0.3, 3)
            step = _with_divergence(-0.7 * ratio.log())
            offsets = step + sample(offsets, voxels + step)
        return voxels + unfold(offsets)

    def _mean_pose(self) -> np.ndarray:
        """Without the scans whose headers turn them quite differently."""
        center, turns = self.reference.center, Rotation.from_matrix(np.array(self._poses)[:, :3, :3])
        degrees = np.degrees((turns * turns.mean().inv()).magnitude())
        usual = degrees <= max(_MOST_DEGREES, degrees.min())
        turn = turns[usual].mean().as_matrix()
        middle = np.mean([apply_affine(pose, center) for pose in np.array(self._poses)[usual]], axis=0)
        return np.asarray(from_matvec(turn, middle - turn @ center))


def _with_divergence(wanted: Tensor) -> Tensor:
    """Return the `(1, 3, I, J, K)` field in voxels without any curl whose divergence is `(1, 1, I, J, K)`, by FFT."""
    shape, mean = wanted.shape[2:], wanted.mean()
    axes = torch.meshgrid(*(2 * math.pi * torch.fft.fftfreq(size) for size in shape), indexing="ij")
    waves = torch.stack(axes)
    spectrum = torch.fft.fftn(wanted[0, 0]) / waves.square().sum(0).clamp(min=1e-12)
    centered = voxel_grid(shape) - (torch.tensor(shape).view(3, 1, 1, 1) - 1) / 2
    return torch.fft.ifftn(-1j * waves * spectrum, dim=(1, 2, 3)).real + centered * mean / 3
