"""Improving one pair's field by gradient descent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.fields import compose, laplacian, resize, resize_field, shrunk_shape, smooth, unfold, voxel_grid
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.halves import Halves
from monai_ext.fields.mismatch import FeatureMismatch, robust_weights, usual_distance
from monai_ext.fields.pyramid import Pyramid

_VARIANCE_MEMORY, _NEGLIGIBLE_DISTANCE, _OVERLAP_INTERVAL = 0.99, 1e-3, 5
_LEAST_HALF_VOLUME = 0.14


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

    def stiffened(self, factor: float) -> RefinementStage:
        """With penalties `factor` times as heavy, and shorter, wider steps to match."""
        width = factor ** (1 / 3)
        return replace(
            self,
            step=self.step / max(width, 1),
            sigma=self.sigma * width,
            diffusion=self.diffusion * factor,
            bending=self.bending * factor,
        )


class Held(NamedTuple):
    """Where `freedom`, `(B, 1, ...)` in [0, 1] over the features' extent, is 0, stages are stiffer by `stiffness`."""

    freedom: Tensor | None = None
    stiffness: float = 1.0

    def share(self, masks: Tensor) -> float:
        """Of the first of `(1, 2, ...)` masks, the share that is free."""
        if self.freedom is None:
            return 1.0
        return float(masked_mean(self.freedom, resize(masks[:, :1], self.freedom.shape[2:])))


_FREE = Held()


@dataclass(frozen=True)
class Refinement:
    """Matches features by small, smooth Adam steps. Each is composed with the field, so folds hardly arise, and
    any that do are smoothed away after each stage.

    Attributes:
        stages: coarsest first. `None`, as a config gives for a disabled one, is skipped.
        control_spacing: the distance in voxels between the vectors that are optimized.
        momentum: of the steps.
        weak_gradient: steps shrink where the gradient is below this share of its mean,
        poor_match: and once the usual squared distance between the features is below this.
        negligible_bending: the bending energy below which its logarithm levels off.
        rejection: where there is no freedom, a region's weight falls with this power of its mismatch.
    """

    stages: Sequence[RefinementStage]
    control_spacing: float = 2.0
    momentum: float = 0.4
    weak_gradient: float = 0.02
    poor_match: float = 0.4
    negligible_bending: float = 2e-3
    rejection: float = 6.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(filter(None, self.stages)))

    @property
    def iterations(self) -> int:
        return sum(stage.iterations for stage in self.stages)

    def stiffened(self, factor: float) -> Refinement:
        return replace(self, stages=[stage.stiffened(factor) for stage in self.stages])

    def split(self) -> tuple[Refinement, Refinement]:
        """The stages at half resolution or less, and the finer ones."""
        coarse = [stage for stage in self.stages if stage.downsample >= 2]
        return replace(self, stages=coarse), replace(self, stages=self.stages[len(coarse) :])

    @torch.no_grad()
    def __call__(self, field: Tensor, fixed: Tensor | Pyramid, moving: Tensor | Pyramid, masks: Tensor) -> Tensor:
        """Return the refined field; only the moving features move.

        Args:
            field: `(B, 3, I, J, K)` in voxels, fixed to moving; the result is the same kind.
            fixed: `(B, C, I, J, K)` features.
            moving: the same, not yet warped.
            masks: `(B, 2, I, J, K)` in [0, 1], fixed and moving.
        """
        halves = self.improve(Halves.one_sided(field), [Pyramid.of(fixed), Pyramid.of(moving)], masks)
        return resize_field(halves.to_moving, field.shape[2:])

    @torch.no_grad()
    def improve(
        self,
        halves: Halves,
        features: Sequence[Pyramid],
        masks: Tensor,
        midway: bool = False,
        held: Held = _FREE,
        on_step: Callable[[], object] = lambda: None,
    ) -> Halves:
        """As calling it, for `halves` on any grid of the same extent. With `midway`, both images move."""
        shape = shrunk_shape(masks.shape[2:], self.control_spacing)
        halves, freedom = halves.resized(shape), None if held.freedom is None else resize(held.freedom, shape)
        for stage in self.stages:
            mismatch = _mismatch(features[0], features[1], masks, stage)
            halves = self._descend(halves, mismatch, _LocalStage(stage, held.stiffness, freedom), on_step, midway)
        return halves

    def _descend(
        self, halves: Halves, mismatch: FeatureMismatch, local: _LocalStage, on_step: Callable[[], object], midway: bool
    ) -> Halves:
        level, spacing, stage = mismatch.fixed_mask.shape[2:], self.control_spacing, local.stage
        back, control = halves
        identity = voxel_grid(level, control.device)
        rejection = None if local.freedom is None else self.rejection ** (1 - resize(local.freedom, level))
        # The short steps at full resolution favor neither image enough to be worth moving both.
        both_move = midway and stage.downsample >= 2
        mean, variance = torch.zeros_like(control), torch.zeros_like(control[:, :1])
        for iteration in range(stage.iterations):
            if both_move or (midway and not iteration):
                mismatch.move_fixed(resize_field(back, level).add_(identity))
            positions = resize_field(control, level).add_(identity)
            if iteration % _OVERLAP_INTERVAL == 0:
                overlap = mismatch.overlap(positions)
            distance, gradient = mismatch(positions, 0.5 if both_move else stage.symmetry)
            usual = usual_distance(distance, overlap)
            gradient *= robust_weights(distance, overlap, usual, rejection)
            gradient = resize(gradient, control.shape[2:]) / stage.downsample
            gradient = local.smooth(gradient + local.penalty * self._penalty_gradient(control - back, stage), spacing)

            # One variance for the three axes keeps the step along the gradient.
            mean.lerp_(gradient, 1 - self.momentum)
            variance.lerp_(gradient.square().mean(1, keepdim=True), 1 - _VARIANCE_MEMORY)
            scale = (variance / (1 - _VARIANCE_MEMORY ** (iteration + 1))).sqrt()
            direction = mean / (scale + (self.weak_gradient * scale.mean((2, 3, 4), keepdim=True) + 1e-4))
            length = (
                stage.step
                / spacing
                * (1 - 0.75 * iteration / stage.iterations)
                / (1 - self.momentum ** (iteration + 1))
            )
            # Adam's steps have one length whatever the error, and would shake a close or perfect match apart.
            need = (usual / self.poor_match).sqrt().clamp(0.2, 1)
            need *= (distance.amax((2, 3, 4), keepdim=True) / _NEGLIGIBLE_DISTANCE).clamp(max=1)
            step = local.smooth(direction, spacing) * (-length * need / local.penalty ** (1 / 3))
            back, control = (
                (compose(back, -step / 2), compose(control, step / 2)) if both_move else (back, compose(control, step))
            )
            on_step()
        floor = _LEAST_HALF_VOLUME if midway else _LEAST_HALF_VOLUME**2
        return Halves(unfold(back, floor) if both_move else back, unfold(control, floor))

    def _penalty_gradient(self, control: Tensor, stage: RefinementStage) -> Tensor:
        curvature = laplacian(control) / self.control_spacing
        energy = curvature.square().mean((1, 2, 3, 4), keepdim=True) + self.negligible_bending
        return laplacian(curvature) * (stage.bending / self.control_spacing**2 / energy) - stage.diffusion * curvature


def _mismatch(fixed: Pyramid, moving: Pyramid, masks: Tensor, stage: RefinementStage) -> FeatureMismatch:
    level = shrunk_shape(masks.shape[2:], stage.downsample)
    return FeatureMismatch(fixed.at(level), moving.at(level), *resize(masks, level).split(1, 1))


class _LocalStage:
    """A stage as it is where `freedom` is 1, and `stiffened` where that is 0."""

    def __init__(self, stage: RefinementStage, stiffness: float = 1.0, freedom: Tensor | None = None) -> None:
        self.stage, self.stiff, self.freedom = stage, stage.stiffened(stiffness), freedom
        self.penalty = 1.0 if freedom is None else stiffness ** (1 - freedom)

    def smooth(self, values: Tensor, spacing: float) -> Tensor:
        free = smooth(values, self.stage.sigma / spacing)
        if self.freedom is None or self.stiff == self.stage:
            return free
        return smooth(values, self.stiff.sigma / spacing).lerp_(free, self.freedom)
