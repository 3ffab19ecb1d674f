"""Registering again around one small structure, whose growth a whole scan's field is too smooth to show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.fields import smooth, warp
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.gaps import fill_gaps
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan, SpatialTransform, Volume
from monai_ext.inferers.refinement import Refinement, RefinementStage
from monai_ext.networks import GradientFeatures


@dataclass(frozen=True)
class CloseUp:
    """For two scans of one subject in one contrast.

    Attributes:
        voxels: along each side of the box.
        room: the box's side over the structure's.
        stages: their lengths are in voxels of the box.
    """

    voxels: int = 40
    room: float = 2.4
    stages: Sequence[RefinementStage] = (
        RefinementStage(2, 15, 1.2, 3.0, 0.1, 0.01),
        RefinementStage(1, 10, 0.4, 2.0, 0.1, 0.01),
    )

    @torch.no_grad()
    def __call__(self, fixed: Scan, moving: Scan, transform: SpatialTransform, structure: Grid) -> SpatialTransform:
        """The way from the moving to the fixed scan, on a box around a `structure` of the moving one."""
        side = self.room * float(np.max(structure.shape * structure.spacing))
        middle, half = (np.array(structure.shape) - 1) / 2, side / 2 / structure.spacing
        box = structure.covering(middle - half, middle + half, side / self.voxels)
        back = _nearest_affine_back(transform, box)
        (here, here_mask), (there, there_mask) = _view(moving, box), _view(fixed, box.moved(back))
        masks, shared = torch.cat([here_mask, there_mask], dim=1), here_mask * there_mask
        field = torch.zeros(1, 3, *box.shape)
        # Growth changes the box's histogram, so the brightness is compared again after each stage.
        for stage in self.stages:
            first, second = _features(here, here, shared), _features(there, warp(there, field), shared)
            field = Refinement([stage], stage.downsample)(field, first, second, masks)
        return SpatialTransform.from_parts(back, field, box, box)


def _nearest_affine_back(transform: SpatialTransform, box: Grid) -> np.ndarray:
    """The 4x4 matrix in RAS millimeters that best undoes `transform` over a box of the moving space."""
    lattice = box.resized((5, 5, 5))
    places = apply_affine(RAS_TO_LPS @ lattice.affine, np.indices(lattice.shape).reshape(3, -1).T)
    fit = np.linalg.lstsq(np.column_stack([places, np.ones(len(places))]), transform.unmap_points(places))[0]
    return np.asarray(RAS_TO_LPS @ np.vstack([fit.T, [0, 0, 0, 1]]) @ RAS_TO_LPS)


def _view(scan: Scan, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the `(1, 1, *grid.shape)` image and where it holds data."""
    part = scan.around(grid)
    values = part.as_tensor()
    known = values.isfinite().float()
    volume = Volume(fill_gaps(values.nan_to_num(0, 0, 0), known), known, part.grid)
    return volume.resampled(grid)


def _features(image: Tensor, aligned: Tensor, mask: Tensor) -> Tensor:
    """Its edges, and itself standardized as its `aligned` copy is after a blur, so that noise hardly counts."""
    blurred = smooth(aligned, 2.0)
    mean = masked_mean(blurred, mask)
    image = (image - mean) / (masked_mean((blurred - mean).square(), mask).sqrt() + 1e-12)
    return torch.cat([image, GradientFeatures(2.0)(image)], dim=1)
