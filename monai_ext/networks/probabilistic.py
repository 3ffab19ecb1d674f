"""Probabilistic displacement registration: the five steps, chained coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.fields import compose, integrate, is_inside, resize, resize_field, shrunk_shape, voxel_grid
from monai_ext.fields.table import VoxelTable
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

    def forward(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        """Return a `(B, 3, I, J, K)` velocity in voxels, fixed to moving, on the grid of the inputs."""
        forward = self._one_way(pair, fixed, moving, masks)
        if not self.symmetric:
            return forward
        return (forward - self._one_way(pair.flip(1), moving, fixed, masks.flip(1))) / 2

    def _one_way(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        points = self.points(pair, fixed, moving)
        candidates = self.cost_volume.displacements
        probabilities = self.regularizer(self.cost_volume(fixed, moving, points.positions, masks), points, candidates)
        expected = torch.stack([(probabilities * along).sum(2) for along in candidates], dim=1)
        return self.interpolation(expected, points.positions, pair.shape[2:])


class ProbabilisticRegistrationNet(nn.Module):
    """Extracts features once, then runs each level on what the levels before it left, warping in between.

    Each level's result is integrated as a velocity and composed with the rest, which keeps the field from folding.

    Args:
        features: `(B, 1, I, J, K) -> (B, C, I, J, K)`, applied to each image.
        levels: coarsest first.
        gate: `(pair, fixed features, moving features, masks) -> (B, C, 1, 1, 1)`, a weight for each feature channel.
    """

    def __init__(self, features: nn.Module, levels: Sequence[MatchingLevel], gate: nn.Module | None = None) -> None:
        super().__init__()
        if not levels:
            raise ValueError("levels must hold at least one MatchingLevel.")
        self.features = features
        self.levels = nn.ModuleList(levels)
        self.downsamples = [level.downsample for level in levels]
        self.gate = gate

    def forward(self, pair: Tensor, masks: Tensor | None = None) -> Tensor:
        """Register pairs that share a grid.

        Args:
            pair: `(B, 2, I, J, K)`: the fixed image, then the moving one.
            masks: the same shape, in [0, 1]: where each image holds data.

        Returns:
            `(B, 3, I, J, K)` in voxels, such that `moving(x + u(x))` matches `fixed(x)`.
        """
        masks = torch.ones_like(pair) if masks is None else masks
        return self.match(pair, *self.extract_features(pair, masks), masks)

    def extract_features(self, pair: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fixed and the moving features, which a refinement can use too."""
        fixed, moving = (self.features(image) for image in pair.split(1, dim=1))
        if self.gate is None:
            return fixed, moving
        weights = self.gate(pair, fixed, moving, masks)
        return fixed * weights, moving * weights

    def match(self, pair: Tensor, fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
        """As `forward`, from features already extracted."""
        finest = shrunk_shape(pair.shape[2:], min(self.downsamples))
        fixed_side, moving_side = (
            torch.cat([resize(part, finest) for part in (pair[:, side, None], masks[:, side, None], features)], dim=1)
            for side, features in enumerate((fixed, moving))
        )
        table = VoxelTable(moving_side)
        identity = voxel_grid(finest, pair.device)
        field = torch.zeros_like(identity).expand(len(pair), -1, -1, -1, -1)
        for level, downsample in zip(self.levels, self.downsamples, strict=True):
            shape = shrunk_shape(pair.shape[2:], downsample)
            positions = identity + field
            here, there = resize(fixed_side, shape), resize(table(positions).movedim(-1, 1), shape)
            inside = resize(is_inside(positions, finest), shape)
            level_pair = torch.cat([here[:, :1], there[:, :1]], dim=1)
            level_masks = torch.cat([here[:, 1:2], there[:, 1:2] * inside], dim=1)
            velocity = level(level_pair, here[:, 2:], there[:, 2:], level_masks)
            field = compose(field, resize_field(integrate(velocity, steps=3), finest))
        return resize_field(field, pair.shape[2:])
