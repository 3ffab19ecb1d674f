"""Affine pre-alignment in physical space."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from monai_ext.fields import resize
from monai_ext.fields.affine_fit import fit_affine
from monai_ext.fields.correlation import shift_correlations
from monai_ext.geometry import Grid, Volume, WorkingGrid
from monai_ext.geometry.affines import nearest_rigid
from monai_ext.inferers.candidates import Contest, Preferences
from monai_ext.networks import MINDFeatures

_RIGID, _FREE = 1e4, 0.1
"""Stiffnesses."""
_FITS = 3


class PreAlignment:
    """Finds the affine transform between two scans of any contrast, whether or not their headers agree.

    The headers, shifts, other sizes and turns each get a quick trial, and one score decides; see `Contest`.

    Args:
        voxels: the size of the coarse grids that the fits run on. The trials take less than half.
        bonus: see `Preferences`, as for `turn_bonus`, `clear` and `margin`.
        stiffness: the resistance to scaling and shearing of a fit to organs.
        organ_weight: of a volume's organ probabilities, if it has them, beside its MIND features.
    """

    def __init__(
        self,
        voxels: int = 12_000,
        bonus: float = Preferences.bonus,
        stiffness: float = 10.0,
        organ_weight: float = 3.0,
        turn_bonus: float = Preferences.turn_bonus,
        clear: float = Preferences.clear,
        margin: float = Preferences.margin,
    ) -> None:
        self.voxels = voxels
        self.bonus = bonus
        self.preferences = Preferences(bonus, turn_bonus, clear, margin)
        self.stiffness = stiffness
        self.organ_weight = organ_weight
        self.features = MINDFeatures()

    @torch.no_grad()
    def __call__(self, fixed: Volume, moving: Volume) -> np.ndarray:
        """Return the 4x4 matrix that takes a point of the fixed scan to the moving scan, in RAS millimeters."""
        contest = self.contest(fixed, moving)
        transform, evidence = contest.decide()
        if evidence.without_fill:
            fixed, moving = fixed.without_fill(), moving.without_fill()
        return contest.closest([transform, self.sharpened(fixed, moving, transform)])

    def contest(self, fixed: Volume, moving: Volume) -> Contest:
        return Contest(fixed, moving, round(0.4 * self.voxels), self.preferences)

    @torch.no_grad()
    def by_organs(self, fixed: Volume, moving: Volume, start: np.ndarray) -> np.ndarray:
        """The transform that joins two volumes' organs, at any shift from the 4x4 `start`."""
        fixed, moving = (self._with_coarse_organs(volume) for volume in (fixed, moving))
        return self.sharpened(fixed, moving, start @ self._best_shift(fixed, moving.moved(np.linalg.inv(start))))

    @torch.no_grad()
    def sharpened(self, fixed: Volume, moving: Volume, transform: np.ndarray) -> np.ndarray:
        """A stiff affine fit from a 4x4 `transform` that is nearly right."""
        grid = WorkingGrid(self.voxels)(fixed, moving.moved(np.linalg.inv(transform)))
        here = self._describe(fixed, grid)
        # The features do not turn with the image, so they are computed again after each fit.
        for _ in range(_FITS):
            transform = self._fitted(here, moving, grid, transform, self.stiffness)
        return transform

    @torch.no_grad()
    def polish(self, fixed: Volume, moving: Volume, transform: np.ndarray, rigid: bool) -> np.ndarray:
        """Fit a rigid or a free affine transform on finer grids, for when no deformation is to follow."""
        for voxels in (self.voxels, self.voxels, 8 * self.voxels, 8 * self.voxels):
            transform = nearest_rigid(transform, fixed.grid.center) if rigid else transform
            grid = WorkingGrid(voxels)(fixed, moving.moved(np.linalg.inv(transform)))
            transform = self._fitted(self._describe(fixed, grid), moving, grid, transform, _RIGID if rigid else _FREE)
        return nearest_rigid(transform, fixed.grid.center) if rigid else transform

    def _fitted(
        self, here: tuple[Tensor, Tensor], moving: Volume, grid: Grid, transform: np.ndarray, stiffness: float
    ) -> np.ndarray:
        there = self._describe(moving, grid.moved(transform))
        correction = fit_affine(here[0], there[0], here[1], there[1], stiffness).cpu().numpy()
        return np.asarray(transform @ grid.affine @ correction @ np.linalg.inv(grid.affine))

    def _best_shift(self, fixed: Volume, moving: Volume) -> np.ndarray:
        smaller, larger = sorted([fixed.grid.volume, moving.grid.volume])
        spacing, axes = np.cbrt(max(smaller, larger / 10) / self.voxels * 2), fixed.grid.canonical()
        here, there = (axes.covering(*scan.grid.bounds_in(axes), spacing) for scan in (fixed, moving))
        (first, first_mask), (second, second_mask) = self._describe(fixed, here), self._describe(moving, there)
        correlation, overlap = shift_correlations(first[0], second[0], first_mask[0], second_mask[0])
        scores = correlation.clamp(0, 0.95).atanh() * (overlap / overlap.max()).sqrt()
        shift = np.subtract(np.unravel_index(int(scores.argmax()), scores.shape), here.shape) + 1
        return np.asarray(there.affine @ from_matvec(np.eye(3), shift) @ np.linalg.inv(here.affine))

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
