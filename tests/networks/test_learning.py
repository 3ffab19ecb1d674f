"""A few steps on phantoms reduce the error on other phantoms."""

import pytest
import torch

from monai_ext import networks
from monai_ext.fields import warp
from monai_ext.losses import PlacementLoss
from monai_ext.networks.spread import structure_density
from monai_ext.training import OrthogonalAdam, PlacementObjective


def balls(count, size=16):
    """Pairs of one soft ball, of another size and at another place in each image."""
    places = torch.stack(torch.meshgrid(*[torch.arange(size)] * 3, indexing="ij"), dim=-1)
    centers = size / 2 + 1.5 * torch.randn(count, 1, 1, 1, 1, 3) + 0.8 * torch.randn(count, 2, 1, 1, 1, 3)
    return torch.sigmoid(2 * (3 + 2 * torch.rand(count, 2, 1, 1, 1) - (places - centers).norm(dim=-1)))


def error(field, pair):
    return (warp(pair[:, 1:], field) - pair[:, :1]).square().mean()


def trained(module, loss, steps, rate):
    optimizer = OrthogonalAdam(module.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(balls(2)).backward()
        optimizer.step()
    return module.eval()


def test_hico_net_learns_from_the_images_alone_and_uses_its_codes():
    others, network = balls(8), networks.HiCoNet((8, 8, 8, 8), 16, 16, 8, ema=True, revive_below=0.1, output_scale=1)

    def loss(pair):
        field, quantization = network.forward_with_loss(pair)
        return error(field, pair) + 0.001 * quantization

    assert error(trained(network, loss, 60, 0.01)(others), others) < 0.6 * error(torch.zeros(8, 3, 16, 16, 16), others)
    assert min(part.usage() for part in (network.vanilla, network.hierarchical, network.collaborative)) >= 0.5


@pytest.mark.parametrize("regularizer", [networks.MeanFieldMRF, networks.GraphRegNet])
def test_a_search_on_learned_features_learns(regularizer):
    steps = networks.GridPoints(4), networks.CostVolume(2), regularizer(sigma=4), networks.KernelInterpolation(2)
    features = networks.UNetFeatures(4, (8, 8), (1, 1), norm="instance", coordinates=True)
    others, network = balls(8), networks.ProbabilisticRegistrationNet(features, [networks.MatchingLevel(*steps)])
    before = error(network(others), others).minimum(error(torch.zeros(8, 3, 16, 16, 16), others))
    assert error(trained(network, lambda pair: error(network(pair), pair), 25, 0.01)(others), others) < 0.8 * before


def test_the_predictor_learns_to_follow_the_fixed_image():
    predictor = networks.DrivingPointsPredictor(
        1, 4, channels=(8, 16, 16), convolutions=(1, 1, 2), max_share=0.4, norm="batch"
    )
    level = networks.MatchingLevel(
        predictor, networks.CostVolume(), networks.MeanFieldMRF(), networks.KernelInterpolation()
    )
    objective = PlacementObjective(networks.ProbabilisticRegistrationNet(networks.IntensityFeatures(), [level]))
    others = balls(8)
    trained(objective, lambda pair: objective({"pair": pair, "masks": torch.ones_like(pair)})["loss"], 150, 0.02)
    positions, density = predictor(others, *others.split(1, dim=1)).positions, structure_density(others[:, :1], 2)
    own, strangers = (PlacementLoss()(positions, density.roll(shift, 0)) for shift in (0, 1))
    assert own < 0.5 * strangers and own < 0.3 * PlacementLoss()(
        networks.GridPoints(4)(*[others] * 3).positions, density
    )


def test_the_placement_loss_of_a_shift_is_a_third_of_its_square():
    density = torch.zeros(1, 1, 9, 9, 9)
    density[..., 4, 4, 4] = 1
    positions = torch.tensor([4.0, 7, 8]).view(1, 3, 1).expand(1, 3, 5)
    assert PlacementLoss(directions=5000)(positions, density) == pytest.approx(25 / 3, rel=0.05)


def test_spread_points_are_as_many_as_the_grids_and_avoid_the_air():
    pair = torch.zeros(1, 2, 24, 24, 24)
    pair[:, 0, :10] = torch.rand(10, 24, 24)
    positions = networks.SpreadPoints(4)(pair, pair, pair).positions
    assert len(positions[0].t().unique(dim=0)) == 216 and (positions[0, 0] < 14).float().mean() > 0.9
