"""Where one scan may lie in another: every shift at once, by FFT, for each of many turns and sizes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy.fft import next_fast_len
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.fields.correlation import shift_correlations
from monai_ext.geometry import Grid
from monai_ext.inferers.sketch import SIGNED, UNSIGNED, Sketch

_LARGER_SCAN_ALLOWANCE = 12
_SMALLEST_OVERLAP = 0.05


class Proposal(NamedTuple):
    """A 4x4 `matrix` in RAS millimeters, from the smaller scan to the larger one, and how well it correlates."""

    strength: float
    matrix: np.ndarray


class ShiftSearch:
    """Slides the `small` scan over the `large` one, on a grid at which it has about `cells` voxels."""

    def __init__(self, small: Sketch, large: Sketch, cells: int) -> None:
        self.small, self.large = small, large
        self.spacing = np.cbrt(max(small.body.volume, large.body.volume / _LARGER_SCAN_ALLOWANCE) / cells)
        self.grid = large.grid(self.spacing)
        self.features, self.mask = large.seen(self.grid)
        self._spectra: dict[tuple[int, ...], Tensor] = {}

    def peaks(self, linear: np.ndarray, count: int = 1) -> list[Proposal]:
        """The best shifts after a 3x3 turn or change of size. They leave at least half of the scan in the other."""
        pose, grid, features, mask = self._posed(linear)
        sizes = tuple(
            next_fast_len(max(a, b) + min(a, b) // 2, real=True)
            for a, b in zip(grid.shape, self.grid.shape, strict=True)
        )
        if sizes not in self._spectra:
            self._spectra[sizes] = _spectrum(self.features * self.mask, sizes)
        products = _spectrum(features * mask, sizes).conj() * self._spectra[sizes]
        signed, unsigned = torch.fft.irfftn(
            torch.stack([products[SIGNED].sum(0), products[UNSIGNED].sum(0)]), sizes, dim=(1, 2, 3)
        )
        scores = (signed.abs() + unsigned).cpu().numpy()
        middle, found = np.subtract(self.grid.shape, grid.shape) / 2, []
        for _ in range(count):
            index = np.array(np.unravel_index(scores.argmax(), sizes))
            shift = (index - middle + np.divide(sizes, 2)) % sizes - np.divide(sizes, 2) + middle
            found.append(Proposal(float(scores.max()), self._shifted(pose, grid, shift)))
            scores[np.ix_(*((at + np.arange(-2, 3)) % size for at, size in zip(index, sizes, strict=True)))] = -np.inf
        return found

    def closest_match(self) -> np.ndarray:
        """The shift at which the scans agree most closely, however little they overlap there, as two stations do."""
        pose, grid, features, mask = self._posed(np.eye(3))
        correlation, overlap = shift_correlations(
            features[0, UNSIGNED], self.features[0, UNSIGNED], mask[0], self.mask[0]
        )
        share = overlap / overlap.max()
        scores = correlation.clamp(0, 0.95).atanh() * share**0.35 * (share > _SMALLEST_OVERLAP)
        index = np.unravel_index(int(scores.argmax()), scores.shape)
        return self._shifted(pose, grid, np.subtract(index, grid.shape) + 1)

    def _posed(self, linear: np.ndarray) -> tuple[np.ndarray, Grid, Tensor, Tensor]:
        pose = from_matvec(linear, self.large.body.center - linear @ self.small.body.center)
        grid = self.grid.covering(*self.small.body.moved(pose).bounds_in(self.grid), self.spacing)
        return pose, grid, *self.small.seen(grid.moved(np.linalg.inv(pose)))

    def _shifted(self, pose: np.ndarray, grid: Grid, voxels: np.ndarray) -> np.ndarray:
        return np.asarray(self.grid.affine @ from_matvec(np.eye(3), voxels) @ np.linalg.inv(grid.affine) @ pose)


def _spectrum(features: Tensor, sizes: tuple[int, ...]) -> Tensor:
    return torch.fft.rfftn(features[0] / (features.norm() + 1e-9), sizes, dim=(1, 2, 3))


def quarter_turns() -> list[np.ndarray]:
    """The 23 rotations that take each axis to an axis, as a wrong patient position does."""
    return [turn.round() for turn in Rotation.create_group("O").as_matrix() if not np.allclose(turn, np.eye(3))]


def tilts(degrees: float) -> list[np.ndarray]:
    """Rotations by this angle, both ways about each axis."""
    return list(Rotation.from_rotvec(degrees * np.vstack([np.eye(3), -np.eye(3)]), degrees=True).as_matrix())


def any_turns(count: int) -> list[np.ndarray]:
    """Rotations spread evenly over all there are, by the super-Fibonacci spiral of Alexa (2022)."""
    places = np.arange(count) + 0.5
    radii, angles = (
        np.sqrt([places / count, 1 - places / count]),
        2 * np.pi * places / [[np.sqrt(2)], [1.5337511687552]],
    )
    return list(Rotation.from_quat(np.vstack([radii * np.sin(angles), radii * np.cos(angles)]).T).as_matrix())
