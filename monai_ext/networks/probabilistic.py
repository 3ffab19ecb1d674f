"""Probabilistic displacement registration: the five steps, chained coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.fields import compose, integrate, is_inside, resize, resize_field, sample, shrunk_shape, voxel_grid
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.filters import resize_positions
from monai_ext.fields.halves import Halves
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
        gap = (forward.field + backward.field).detach().square().sum(1, keepdim=True).sqrt()
        disagreement = masked_mean(gap, masks.prod(1, keepdim=True)).flatten()
        return Match((forward.field - backward.field) / 2, forward.points, disagreement=disagreement)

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
        return self._search(pair, masks, organs, features, midway=False)[1]

    def meet(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = (), features: Sequence[Pyramid] = ()
    ) -> tuple[Halves, Match]:
        """Symmetric levels move both images, by half each."""
        if not all(level.symmetric for level in self.levels):
            return super().meet(pair, masks, organs, features)
        return self._search(pair, masks, organs, features, midway=True)

    def _search(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor], features: Sequence[Pyramid], midway: bool
    ) -> tuple[Halves, Match]:
        finest = shrunk_shape(pair.shape[2:], min(self.downsamples))
        features = features or [Pyramid(own) for own in self.extract_features(pair, masks, organs)]
        sides = [
            cat_channels_last(
                [resize(pair[:, side, None], finest), resize(masks[:, side, None], finest), own.at(finest)]
            )
            for side, own in enumerate(features)
        ]
        fields, shares = list(Halves.still(finest, pair)), (-0.5, 0.5) if midway else (0, 1)
        for number, (level, downsample) in enumerate(zip(self.levels, self.downsamples, strict=True)):
            shape = shrunk_shape(pair.shape[2:], downsample)
            here, there = (
                resize(_warped(side, field) if number and share else side, shape)
                for side, field, share in zip(sides, fields, shares, strict=True)
            )
            level_pair, level_masks = (torch.stack([here[:, part], there[:, part]], dim=1) for part in (0, 1))
            velocity, points, _, disagreement = level(level_pair, here[:, 2:], there[:, 2:], level_masks)
            for side, share in enumerate(shares):
                if share:
                    step = resize_field(integrate(velocity * share, self.integration_steps), finest)
                    fields[side] = compose(fields[side], step) if number else step
        points = resize_positions(points, shape, finest)
        points = resize_positions(points + sample(fields[0], points) if midway else points, finest, pair.shape[2:])
        field = fields[1] - fields[0] if midway else resize_field(fields[1], pair.shape[2:])
        return Halves(*fields), Match(field, points, None, disagreement)


def _warped(side: Tensor, field: Tensor) -> Tensor:
    """Warp an image, its mask and its features. Each level learns on its own input, so no gradient reaches `field`."""
    positions = voxel_grid(field.shape[2:], field.device) + field.detach()
    rows = VoxelTable(side)(positions)
    rows[..., 1] *= is_inside(positions, field.shape[2:])[:, 0]
    return rows.movedim(-1, 1)
