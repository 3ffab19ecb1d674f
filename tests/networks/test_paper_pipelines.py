import itertools

import pytest
import torch
from monai.bundle import ConfigParser

from monai_ext.fields import warp
from monai_ext.fields.patch_search import correlate
from monai_ext.losses import SignedLNCCLoss
from monai_ext.networks import DrivingPoints, GraphRegNet
from tests.helpers import configs, smooth_noise

PIPELINES = itertools.product(
    ("intensity", "mind", "unet"), ("grid", "foerstner", "predicted"), ("mean_field", "graph")
)


def paper_network(**settings):
    parser = ConfigParser()
    parser.read_config(configs("abdomen_ct", "train", "paper"))
    parser.update(settings)
    return parser.get_parsed_content("network_def")


@pytest.mark.parametrize(("features", "points", "regularizer"), list(PIPELINES))
def test_each_pipeline_runs_and_all_its_parameters_learn(features, points, regularizer):
    choices = {"feature_type": features, "point_type": points, "regularizer_type": regularizer}
    network = paper_network(**choices, point_spacing=4, search_radius=2, search_step=2)
    pair = smooth_noise(2, 2, 17, 14, 19) / 2 + 0.5
    field = network(pair)
    assert field.shape == (2, 3, 17, 14, 19)
    SignedLNCCLoss()(warp(pair[:, 1:], field), pair[:, :1]).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.abs().max() > 0, name
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(pair)[1:], network(pair[1:]), atol=0.02, rtol=0)


def test_the_overlay_is_the_papers_search():
    network = paper_network()
    [level] = network.levels
    assert level.cost_volume.displacements.unique().tolist() == list(range(-25, 26, 5))
    assert level.cost_volume.displacements.shape == (3, 11**3)
    assert not level.symmetric and network.anatomy is None
    volume = torch.empty(1, 2, 96, 80, 128, device="meta")
    assert network.to("meta").match(volume, volume).points.shape == (1, 3, 1920)


def test_the_patch_search_has_the_right_gradient():
    patches, windows = (torch.randn(size, 2, 3, dtype=torch.double, requires_grad=True) for size in (27, 64))
    assert torch.autograd.gradcheck(correlate, (patches, windows))


def test_the_graph_network_hears_only_connected_points():
    network = GraphRegNet(sigma=2).eval()
    points = DrivingPoints(torch.rand(1, 3, 4), torch.tensor([[[0, 1], [1, 0], [2, 3], [3, 2]]]))
    costs = (0.1 * torch.rand(1, 4, 125)).requires_grad_()
    probabilities = network(costs, points, torch.empty(3, 125))
    torch.testing.assert_close(probabilities.sum(2), torch.ones(1, 4))
    probabilities[0, 0, 7].backward()
    assert (costs.grad[0].abs().amax(1) > 0).tolist() == [True, True, False, False]
