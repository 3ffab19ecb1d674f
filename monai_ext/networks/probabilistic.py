"""Probabilistic displacement registration: the five steps, chained coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.fields import compose, integrate, is_inside, resize, resize_field, shrunk_shape, voxel_grid
from monai_ext.fields.pyramid import Pyramid
from monai_ext.fields.table import VoxelTable, cat_channels_last
from monai_ext.networks.base import Match, RegistrationNet
from monai_ext.networks.cost_volume import CostVolume


class MatchingLevel(nn.Module):
    """Steps 2 to 5 at one resolution. The steps' lengths are in this level's voxels.

    Args:
        points: `(pair, fixed features, moving features) -> DrivingPoints`.
        cost_volume: `(fixed features, moving features, positions, masks) -> costs`.
        regularizer: `(costs, points, candidates) -> probabilities`.
        interpolation: `(displacements, positions, shape) -> field`.
        downsample: how many times as coarse as the input this level is.
        symmetric: also match the moving image to the fixed one, and average the two velocities.
    """

    def __init__(
        self,
        points: nn.Module,
        cost_volume: CostVolume,
        regularizer: nn.Module,
        interpolation: nn.Module,
        downsample: float = 1.0,
        symmetric: bool = False,
    ) -> None:
        super().__init__()
        self.points = points
        self.cost_volume = cost_volume
        self.regularizer = regularizer
        self.interpolation = interpolation
        self.downsample = downsample
        self.symmetric = symmetric

    def forward(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Match:
        """The match's field is a velocity, on the grid of the inputs."""
        forward = self._one_way(pair, fixed, moving, masks)
        if not self.symmetric:
            return forward
        backward = self._one_way(pair.flip(1), moving, fixed, masks.flip(1))
        return Match((forward.field - backward.field) / 2, forward.points)

    def _one_way(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Match:
        points = self.points(pair, fixed, moving)
        candidates = self.cost_volume.displacements
        probabilities = self.regularizer(self.cost_volume(fixed, moving, points.positions, masks), points, candidates)
        expected = torch.stack([(probabilities * along).sum(2) for along in candidates], dim=1)
        return Match(self.interpolation(expected, points.positions, pair.shape[2:]), points.positions)


class ProbabilisticRegistrationNet(RegistrationNet):
    """Extracts features once, then runs each level on what the levels before it left, warping in between.

    Args:
        levels: coarsest first.
        integration_steps: each level's result is integrated as a velocity, which keeps the field from folding.

    The other arguments are those of `RegistrationNet`.
    """

    def __init__(
        self,
        features: nn.Module,
        levels: Sequence[MatchingLevel],
        gate: nn.Module | None = None,
        anatomy: nn.Module | None = None,
        anatomy_weight: float = 1.0,
        anatomy_fade: Sequence[float] | None = None,
        integration_steps: int = 3,
    ) -> None:
        super().__init__(features, gate, anatomy, anatomy_weight, anatomy_fade)
        if not levels:
            raise ValueError("levels must hold at least one MatchingLevel.")
        self.levels = nn.ModuleList(levels)
        self.downsamples = [level.downsample for level in levels]
        self.integration_steps = integration_steps

    def match(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = (), features: Sequence[Pyramid] = ()
    ) -> Match:
        finest = shrunk_shape(pair.shape[2:], min(self.downsamples))
        features = features or [Pyramid(own) for own in self.extract_features(pair, masks, organs)]
        fixed_side, moving_side = (
            cat_channels_last(
                [resize(pair[:, side, None], finest), resize(masks[:, side, None], finest), own.at(finest)]
            )
            for side, own in enumerate(features)
        )
        field = None
        for level, downsample in zip(self.levels, self.downsamples, strict=True):
            shape = shrunk_shape(pair.shape[2:], downsample)
            here = resize(fixed_side, shape)
            there = resize(moving_side if field is None else _warped(moving_side, field), shape)
            level_pair, level_masks = (torch.stack([here[:, part], there[:, part]], dim=1) for part in (0, 1))
            velocity, points, _ = level(level_pair, here[:, 2:], there[:, 2:], level_masks)
            step = resize_field(integrate(velocity, self.integration_steps), finest)
            field = step if field is None else compose(field, step)
        assert field is not None
        along_axes = [(points[:, axis] + 0.5) * (size / shape[axis]) - 0.5 for axis, size in enumerate(pair.shape[2:])]
        return Match(resize_field(field, pair.shape[2:]), torch.stack(along_axes, dim=1))


def _warped(side: Tensor, field: Tensor) -> Tensor:
    """Warp an image, its mask and its features. Each level learns on its own input, so no gradient reaches `field`."""
    positions = voxel_grid(field.shape[2:], field.device) + field.detach()
    rows = VoxelTable(side)(positions)
    rows[..., 1] *= is_inside(positions, field.shape[2:])[:, 0]
    return rows.movedim(-1, 1)
