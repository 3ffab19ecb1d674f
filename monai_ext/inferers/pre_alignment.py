"""Affine pre-alignment in physical space."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from monai_ext.fields import resize, voxel_grid
from monai_ext.fields.affine_fit import fit_affine
from monai_ext.fields.correlation import masked_correlation, shift_correlations
from monai_ext.geometry import Grid, Volume, WorkingGrid
from monai_ext.networks import MINDFeatures

_LARGER_SCAN_ALLOWANCE = 10
_SMALLEST_OVERLAP = 0.05
_PERFECT_MATCH = 0.9999
"""A fit could only add rounding errors, which the search would amplify."""
_MAX_FITS, _USEFUL_GAIN = 4, 1.05
_RIGID, _FREE = 1e4, 0.1
"""Stiffnesses."""
_CLOSE_MATCH, _DECISIVE_GAIN = 0.55, 1.4


class PreAlignment:
    """Finds the affine transform between two scans of any contrast, whether or not their headers agree.

    Every translation is scored at once, with a bonus near the headers' own and near the one that joins the scans'
    centers. From the best, a nearly rigid transform is fitted. The headers' axes have to be right to about 15 degrees.

    Args:
        voxels: the size of the coarse grids that all this runs on.
        bonus: how much better another place has to correlate to overrule the headers. A vague match, as between
            bodies of unlike size, is then left to the deformable steps.
        stiffness: the fit's resistance to scaling and shearing.
        organ_weight: of a volume's organ probabilities, if it has them, beside its MIND features.
    """

    def __init__(
        self, voxels: int = 12_000, bonus: float = 0.14, stiffness: float = 10.0, organ_weight: float = 3.0
    ) -> None:
        self.voxels = voxels
        self.bonus = bonus
        self.stiffness = stiffness
        self.organ_weight = organ_weight
        self.features = MINDFeatures()

    @torch.no_grad()
    def __call__(self, fixed: Volume, moving: Volume) -> np.ndarray:
        """Return the 4x4 matrix that takes a point of the fixed scan to the moving scan, in RAS millimeters."""
        fixed, moving = (self._with_coarse_organs(volume) for volume in (fixed, moving))
        transform = translation = self._best_translation(fixed, moving)
        grid = WorkingGrid(self.voxels)(fixed, moving.moved(np.linalg.inv(translation)))
        fixed_features, fixed_mask = self._describe(fixed, grid)
        scores: list[float] = []
        # The features do not turn with the image, so they are computed again after each fit.
        for fits in range(_MAX_FITS + 1):
            moving_features, moving_mask = self._describe(moving, grid.moved(transform))
            scores.append(float(masked_correlation(fixed_features, moving_features, fixed_mask * moving_mask)))
            if fits == _MAX_FITS or scores[-1] > _PERFECT_MATCH or (fits and scores[-1] < _USEFUL_GAIN * scores[-2]):
                break
            correction = fit_affine(fixed_features, moving_features, fixed_mask, moving_mask, self.stiffness)
            transform = transform @ grid.affine @ correction.cpu().numpy() @ np.linalg.inv(grid.affine)
        # Between unlike bodies, a slight gain comes from turning toward some structures at the cost of others.
        is_convincing = scores[-1] > min(_CLOSE_MATCH, _DECISIVE_GAIN * abs(scores[0]))
        return transform if is_convincing else translation

    @torch.no_grad()
    def polish(self, fixed: Volume, moving: Volume, transform: np.ndarray, rigid: bool) -> np.ndarray:
        """Fit a rigid or a free affine transform on finer grids, for when no deformation is to follow."""
        for voxels in (self.voxels, self.voxels, 8 * self.voxels, 8 * self.voxels, None):
            if rigid:
                left, _, right = np.linalg.svd(transform[:3, :3])
                center = fixed.grid.center
                transform = from_matvec(left @ right, apply_affine(transform, center) - left @ right @ center)
            if voxels is None:
                break
            grid = WorkingGrid(voxels)(fixed, moving.moved(np.linalg.inv(transform)))
            (here, here_mask), (there, there_mask) = (
                self._describe(fixed, grid),
                self._describe(moving, grid.moved(transform)),
            )
            correction = fit_affine(here, there, here_mask, there_mask, _RIGID if rigid else _FREE)
            transform = transform @ grid.affine @ correction.cpu().numpy() @ np.linalg.inv(grid.affine)
        return transform

    def _best_translation(self, fixed: Volume, moving: Volume) -> np.ndarray:
        smaller, larger = sorted([fixed.grid.volume, moving.grid.volume])
        spacing = np.cbrt(max(smaller, larger / _LARGER_SCAN_ALLOWANCE) / self.voxels)
        axes = fixed.grid.canonical()
        fixed_grid, moving_grid = (axes.covering(*scan.grid.bounds_in(axes), spacing) for scan in (fixed, moving))
        fixed_features, fixed_mask = self._describe(fixed, fixed_grid)
        moving_features, moving_mask = self._describe(moving, moving_grid)
        correlation, overlap = shift_correlations(fixed_features[0], moving_features[0], fixed_mask[0], moving_mask[0])

        # The root is mild, so that a close match on a small overlap beats a vague one on a large overlap.
        share = overlap / overlap.max()
        scores = (correlation.clamp(0, 0.95).atanh() * share**0.35 * (share > _SMALLEST_OVERLAP)).cpu()
        shifts = voxel_grid(scores.shape)[0].flatten(1).t().numpy() - np.subtract(fixed_grid.shape, 1)
        from_headers = shifts - fixed_grid.index_map(moving_grid)[:3, 3]
        from_centers = shifts - np.subtract(moving_grid.shape, fixed_grid.shape) / 2
        near_headers, near_centers = (np.exp(-np.square(offset).sum(1) / 8) for offset in (from_headers, from_centers))
        # Scans are centered on their subject, so the centers are a weaker hint that holds whatever the origins.
        best = np.argmax(scores.flatten().numpy() + self.bonus * np.maximum(near_headers, 0.5 * near_centers))
        return np.asarray(from_matvec(np.eye(3), fixed_grid.affine[:3, :3] @ from_headers[best]))

    def _describe(self, volume: Volume, grid: Grid) -> tuple[Tensor, Tensor]:
        """Features and mask on `grid`, pooled from twice its resolution so that thin slabs keep their structure."""
        image, mask = volume.resampled(grid.resized([2 * size for size in grid.shape]))
        features = resize(self.features(image), grid.shape)
        if volume.organs is not None:
            organs, known = volume.organs.resampled(grid)
            features = torch.cat([features, organs * (known * self.organ_weight)], dim=1)
        return features, resize(mask, grid.shape)

    def _with_coarse_organs(self, volume: Volume) -> Volume:
        """Their many channels are read several times, so they are averaged once."""
        spacing = np.cbrt(volume.grid.volume / self.voxels)
        return replace(volume, organs=volume.organs and volume.organs.reduced(spacing))
