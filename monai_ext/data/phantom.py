"""A generated pair of scans with a known deformation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from monai_ext.fields import integrate, resize, smooth, voxel_grid, warp
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan


@dataclass(frozen=True, eq=False)
class Phantom:
    """Two scans on one grid, their label maps, and `(N, 3)` corresponding points in LPS millimeters."""

    fixed: Scan
    moving: Scan
    fixed_label: Scan
    moving_label: Scan
    fixed_points: np.ndarray
    moving_points: np.ndarray


def make_phantom(shape: tuple[int, int, int] = (48, 44, 40), spacing: float = 2.0, seed: int = 0) -> Phantom:
    """A textured body with four organs, and a copy shifted and deformed by several voxels; each has its own noise."""
    generator = torch.Generator().manual_seed(seed)

    def noise(channels: int, size: tuple[int, ...], sigma: float) -> Tensor:
        values = smooth(torch.randn(1, channels, *size, generator=generator), sigma)
        return values / values.std()

    unit = voxel_grid(shape) / (torch.tensor(shape).view(3, 1, 1, 1) - 1) * 2 - 1
    body = unit.square().sum(1, keepdim=True) < 0.9
    labels = torch.zeros(1, 1, *shape)
    for label, center in enumerate(((-0.4, -0.3, 0.2), (0.4, -0.2, -0.2), (0.0, 0.4, 0.3), (-0.2, 0.2, -0.4)), 1):
        labels[(unit - torch.tensor(center).view(3, 1, 1, 1)).norm(dim=1, keepdim=True) < 0.36 - 0.04 * label] = label
    tissue = torch.tensor([400.0, 700, 200, 900, 600])[labels.long()] + 70 * noise(1, shape, 1.5)
    anatomy = smooth(tissue * body, 0.6)
    velocity = smooth(resize(noise(3, (4, 4, 4), 0), shape), min(shape) / 10) * 0.06 * min(shape)
    field = integrate(velocity) + torch.tensor([2.5, -1.5, 1.0]).view(3, 1, 1, 1)

    grid = Grid(shape, from_matvec(np.eye(3) * spacing, -spacing * (np.array(shape) - 1) / 2))
    fixed, moving = ((image + 8 * noise(1, shape, 0))[0, 0].numpy() for image in (warp(anatomy, field), anatomy))
    fixed_label, moving_label = (ids[0, 0].byte().numpy() for ids in (warp(labels, field, "nearest"), labels))
    core = (unit.square().sum(1) < 0.4)[0].nonzero()
    voxels = core[torch.randperm(len(core), generator=generator)[:200]]
    targets = voxels + field[0, :, voxels[:, 0], voxels[:, 1], voxels[:, 2]].t()
    return Phantom(
        Scan(fixed, grid, "fixed phantom"),
        Scan(moving, grid, "moving phantom"),
        Scan(fixed_label, grid, "fixed phantom labels"),
        Scan(moving_label, grid, "moving phantom labels"),
        apply_affine(RAS_TO_LPS @ grid.affine, voxels.numpy()),
        apply_affine(RAS_TO_LPS @ grid.affine, targets.numpy()),
    )
