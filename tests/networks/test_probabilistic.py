import copy

import pytest
import torch
from torch import nn

from monai_ext.fields import warp
from monai_ext.losses import SignedLNCCLoss
from monai_ext.networks import (
    CostVolume,
    DrivingPoints,
    KernelInterpolation,
    MatchingLevel,
    MeanFieldMRF,
    ProbabilisticRegistrationNet,
)
from tests.helpers import smooth_noise


def shifted_pair(shift):
    moving = smooth_noise(1, 1, 41, 44, 47, sigma=2.5) / 2 + 0.5
    return torch.cat([moving.roll([-along for along in shift], (2, 3, 4)), moving], dim=1)


def test_each_pair_of_a_batch_gets_its_own_shift(registrar):
    shifts = [(5, -3, 2), (-2, 0, 6)]
    pairs = torch.cat([shifted_pair(shift) for shift in shifts])
    fields = registrar.pipeline.network(pairs)
    center = fields[..., 14:-14, 14:-14, 14:-14].mean((2, 3, 4))
    torch.testing.assert_close(center, torch.tensor(shifts).float(), atol=1, rtol=0)
    torch.testing.assert_close(fields[1:], registrar.pipeline.network(pairs[1:]), atol=0.02, rtol=0)


def test_gradients_reach_learned_features_and_learned_points():
    class LearnedPoints(nn.Module):
        def __init__(self):
            super().__init__()
            self.positions = nn.Parameter(19 * torch.rand(1, 3, 60))

        def forward(self, pair, fixed, moving):
            return DrivingPoints.with_nearest_neighbors(self.positions)

    level = MatchingLevel(LearnedPoints(), CostVolume(2), MeanFieldMRF(sigma=4), KernelInterpolation(4), downsample=2)
    network = ProbabilisticRegistrationNet(nn.Conv3d(1, 4, 3, padding=1), [level])
    pair = shifted_pair((2, 1, 0))
    SignedLNCCLoss()(warp(pair[:, 1:], network(pair)), pair[:, :1]).backward()
    for gradient in (network.features.weight.grad, level.points.positions.grad):
        assert gradient.isfinite().all() and gradient.abs().max() > 0


def test_autocast_leaves_the_field_as_it_is(registrar):
    pair = shifted_pair((3, 0, -2))
    with torch.autocast("cpu", torch.bfloat16):
        field = registrar.pipeline.network(pair)
    torch.testing.assert_close(field, registrar.pipeline.network(pair), atol=0.02, rtol=0)


def test_no_step_leaves_the_device(registrar):
    network = copy.deepcopy(registrar.pipeline.network).to("meta")
    field = network(torch.empty(2, 2, 20, 22, 24, device="meta"))
    assert field.is_meta and field.shape == (2, 3, 20, 22, 24)


def test_a_network_needs_a_level():
    with pytest.raises(ValueError, match="at least one"):
        ProbabilisticRegistrationNet(nn.Identity(), [])
