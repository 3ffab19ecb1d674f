"""Improving one pair's field by gradient descent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_ext.fields import compose, laplacian, resize, resize_field, shrunk_shape, smooth, unfold, voxel_grid
from monai_ext.fields.mismatch import FeatureMismatch, robust_weights, usual_distance
from monai_ext.fields.pyramid import Pyramid

_MOMENTUM, _VARIANCE_MEMORY = 0.4, 0.99
_WEAK_GRADIENT = 0.02
"""Steps shrink where the gradient is below this share of its mean."""
_NEGLIGIBLE_BENDING = 2e-3
_POOR_MATCH, _NEGLIGIBLE_DISTANCE = 0.4, 1e-3
"""Squared distances between features of about unit length."""
_OVERLAP_INTERVAL = 5


@dataclass(frozen=True)
class RefinementStage:
    """One resolution of the refinement. Lengths are in voxels of the refinement's input.

    Attributes:
        downsample: the distance between the voxels that are compared.
        iterations: how many steps are taken.
        step: the length of the first step. Later steps, and those for a close match, are shorter.
        sigma: the blur applied to each gradient, and again to each step.
        diffusion: the weight of the field's squared gradient.
        bending: the weight of the logarithm of its bending energy. The logarithm holds a smooth field, as between two
            visits, to being smooth, and leaves a rough one, as between two subjects, nearly free.
        symmetry: the fixed image's share in the feature gradients. Sharing avoids wrong basins early on.
    """

    downsample: float
    iterations: int
    step: float
    sigma: float
    diffusion: float
    bending: float
    symmetry: float = 0.5


class Refinement:
    """Matches features by small, smooth Adam steps. Each is composed with the field, so folds hardly arise, and
    any that do are smoothed away after each stage.

    Args:
        stages: coarsest first. `None`, as a config gives for a disabled one, is skipped.
        control_spacing: the distance in voxels between the vectors that are optimized.
    """

    def __init__(self, stages: Sequence[RefinementStage | None], control_spacing: float = 2.0) -> None:
        self.stages = tuple(filter(None, stages))
        self.control_spacing = control_spacing

    @property
    def iterations(self) -> int:
        return sum(stage.iterations for stage in self.stages)

    @torch.no_grad()
    def __call__(
        self,
        field: Tensor,
        fixed: Tensor | Pyramid,
        moving: Tensor | Pyramid,
        masks: Tensor,
        on_step: Callable[[], object] = lambda: None,
    ) -> Tensor:
        """Return the refined field.

        Args:
            field: `(B, 3, I, J, K)` in voxels, fixed to moving; the result is the same kind.
            fixed: `(B, C, I, J, K)` features.
            moving: the same, not yet warped.
            masks: `(B, 2, I, J, K)` in [0, 1], fixed and moving.
            on_step: called after each step.
        """
        shape, fixed, moving = field.shape[2:], Pyramid.of(fixed), Pyramid.of(moving)
        control = resize_field(field, shrunk_shape(shape, self.control_spacing))
        for stage in self.stages:
            level = shrunk_shape(shape, stage.downsample)
            mismatch = FeatureMismatch(fixed.at(level), moving.at(level), *resize(masks, level).split(1, 1))
            control = unfold(self._descend(control, mismatch, stage, on_step))
        return resize_field(control, shape)

    def _descend(
        self, control: Tensor, mismatch: FeatureMismatch, stage: RefinementStage, on_step: Callable[[], object]
    ) -> Tensor:
        level, spacing = mismatch.fixed_mask.shape[2:], self.control_spacing
        identity = voxel_grid(level, control.device)
        mean, variance = torch.zeros_like(control), torch.zeros_like(control[:, :1])
        for iteration in range(stage.iterations):
            positions = identity + resize_field(control, level)
            if iteration % _OVERLAP_INTERVAL == 0:
                overlap = mismatch.overlap(positions)
            distance, gradient = mismatch(positions, stage.symmetry)
            usual = usual_distance(distance, overlap)
            gradient *= robust_weights(distance, overlap, usual)
            gradient = resize(gradient, control.shape[2:]) / stage.downsample + self._penalty_gradient(control, stage)
            gradient = smooth(gradient, stage.sigma / spacing)

            # One variance for the three axes keeps the step along the gradient.
            mean.lerp_(gradient, 1 - _MOMENTUM)
            variance.lerp_(gradient.square().mean(1, keepdim=True), 1 - _VARIANCE_MEMORY)
            scale = (variance / (1 - _VARIANCE_MEMORY ** (iteration + 1))).sqrt()
            direction = mean / (scale + (_WEAK_GRADIENT * scale.mean((2, 3, 4), keepdim=True) + 1e-4))
            length = stage.step / spacing * (1 - 0.75 * iteration / stage.iterations)
            # Adam's steps have one length whatever the error, and would shake a close or perfect match apart.
            need = (usual / _POOR_MATCH).sqrt().clamp(0.2, 1)
            need *= (distance.amax((2, 3, 4), keepdim=True) / _NEGLIGIBLE_DISTANCE).clamp(max=1)
            step = smooth(direction, stage.sigma / spacing) * (-length * need / (1 - _MOMENTUM ** (iteration + 1)))
            control = compose(control, step)
            on_step()
        return control

    def _penalty_gradient(self, control: Tensor, stage: RefinementStage) -> Tensor:
        curvature = laplacian(control) / self.control_spacing
        energy = curvature.square().mean((1, 2, 3, 4), keepdim=True) + _NEGLIGIBLE_BENDING
        return laplacian(curvature) * (stage.bending / self.control_spacing**2 / energy) - stage.diffusion * curvature
