"""Letting a user's labels, landmarks and further channels steer a registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.data import PairInputs
from monai_ext.errors import InputError
from monai_ext.fields import compose, sample, smooth, unfold, voxel_grid
from monai_ext.fields.device import full_precision
from monai_ext.fields.pyramid import Pyramid
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan, Volume, WorkingGrid
from monai_ext.inferers.preparation import prepare_volume, without_noise
from monai_ext.inferers.refinement import Refinement, RefinementStage

_LABEL_CHANNELS, _LABEL_WEIGHT = 16, 6.0
_LABEL_STAGES = (RefinementStage(4, 12, 4.0, 5.0, 0.02, 0.002), RefinementStage(2, 12, 2.0, 2.5, 0.02, 0.002))
_LANDMARK_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Steering:
    """Any of these, each as fixed and moving: label maps, `(N, 3)` LPS points, and further images."""

    labels: tuple[Scan, Scan] | None = None
    landmarks: tuple[np.ndarray, np.ndarray] | None = None
    channels: Sequence[tuple[Scan, Scan]] = ()

    @classmethod
    def of(cls, inputs: PairInputs, steer: str | None) -> Steering:
        """Steer by the pair's `"labels"`, its `"landmarks"`, `"both"`, or with `None` neither."""
        labels = (inputs.fixed_label, inputs.moving_label) if inputs.fixed_label and inputs.moving_label else None
        by_labels, by_landmarks = steer in ("labels", "both"), steer in ("landmarks", "both")
        if by_labels and labels is None:
            raise InputError(f"--steer {steer} needs --fixed_label and --moving_label")
        if by_landmarks and inputs.landmarks is None:
            raise InputError(f"--steer {steer} needs --fixed_landmarks and --moving_landmarks")
        return cls(labels if by_labels else None, inputs.landmarks if by_landmarks else None, inputs.channels)

    def with_channels(self, volumes: Sequence[Volume]) -> list[Volume]:
        """The fixed and the moving volume, each with its further images."""
        device = volumes[0].image.device
        channels = [[without_noise(prepare_volume(scan, device=device)) for scan in pair] for pair in self.channels]
        return [replace(one, channels=[pair[side] for pair in channels]) for side, one in enumerate(volumes)]

    def labeled(self, volumes: list[Volume]) -> list[Volume]:
        """The volumes with the labels that both maps hold as their organs."""
        if self.labels is None:
            return volumes
        ids = np.setdiff1d(np.intersect1d(self.labels[0].array, self.labels[1].array), 0)
        if not len(ids):
            raise InputError(f"{self.labels[0].name} and {self.labels[1].name} have no label in common to steer by")
        return [
            replace(one, organs=_one_hot(labels, ids, one)) for one, labels in zip(volumes, self.labels, strict=True)
        ]

    def aligned(self, affine: np.ndarray, kind: str | None) -> np.ndarray:
        """Correct a 4x4 pre-alignment in RAS millimeters by the landmarks; `kind` may ask for an `"affine"` fit."""
        if self.landmarks is None:
            return affine
        fixed, moving = (points @ RAS_TO_LPS[:3, :3] for points in self.landmarks)
        here, there = fixed - fixed.mean(0), moving - moving.mean(0)
        linear, rank = affine[:3, :3], np.linalg.matrix_rank(here, tol=2.0)
        if kind == "affine" and rank == 3:
            linear = np.linalg.lstsq(here, there)[0].T
        elif rank >= 2:
            turn = Rotation.align_vectors(there, here)[0].as_matrix()
            # A few points say less about rotation than whole images do, unless the images were misread.
            if kind or np.linalg.norm(here @ turn.T - there) < 0.5 * np.linalg.norm(here @ linear.T - there):
                linear = turn
        return np.asarray(from_matvec(linear, moving.mean(0) - linear @ fixed.mean(0)))

    def with_labels(
        self, refinement: Refinement, features: list[Pyramid], volumes: Sequence[Volume], grid: Grid
    ) -> tuple[Refinement, list[Pyramid]]:
        """A refinement that starts coarser, and features that include the `labeled` volumes' labels."""
        labels = [volume.organs.resampled(grid)[0] * _LABEL_WEIGHT for volume in volumes if volume.organs]
        longer = replace(refinement, stages=[*_LABEL_STAGES, *refinement.stages])
        return longer, [Pyramid(torch.cat([own.volume, more], 1)) for own, more in zip(features, labels, strict=True)]

    def pulled(self, field: Tensor, grid: Grid, affine: np.ndarray) -> Tensor:
        """Bend a `(1, 3, I, J, K)` field in voxels of `grid` until it, followed by `affine`, joins the landmarks."""
        if self.landmarks is None:
            return field
        places, targets = (
            field.new_tensor(apply_affine(np.linalg.inv(RAS_TO_LPS @ one.affine), points))
            for one, points in zip((grid, grid.moved(affine)), self.landmarks, strict=True)
        )
        for _ in range(_LANDMARK_ROUNDS):
            reached = places + sample(field, places.t()[None])[0].t()
            field = compose(_smooth_step(reached, targets - reached, grid.shape), field)
        return unfold(field)


def _one_hot(labels: Scan, ids: np.ndarray, volume: Volume) -> Volume:
    grid = WorkingGrid()(volume, volume)
    values = labels.resampled(grid, nearest=True)
    count = min(len(ids), _LABEL_CHANNELS)
    channels = torch.from_numpy(np.where(np.isin(values, ids), np.searchsorted(ids, values) % count, -1))
    maps = smooth((channels == torch.arange(count).view(-1, 1, 1, 1)).to(volume.image.device).float()[None], 0.6)
    return Volume(maps, torch.ones_like(maps[:, :1]), grid)


def _smooth_step(places: Tensor, errors: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return a `(1, 3, *shape)` field of Gaussian bumps that removes most of `(N, 3)` errors at `(N, 3)` places."""
    longest = errors.norm(dim=1).max()
    sigma = (2 * longest).clamp(min=3)  # Wide enough not to fold.
    with full_precision(places):
        kernel = torch.exp(-torch.cdist(places, places).square() / (2 * sigma**2))
        weights = torch.linalg.solve(kernel + 0.05 * torch.eye(len(places), device=places.device), 0.7 * errors)
        i, j, k = (
            torch.exp(
                -(voxel_grid((size, 1, 1), places.device)[0, 0, :, 0] - places[:, axis]).square() / (2 * sigma**2)
            )
            for axis, size in enumerate(shape)
        )
        return torch.einsum("cin,jkn->cijk", weights.t()[:, None] * i, j[:, None] * k)[None]
