import itertools

import pytest
import torch

from monai_ext.fields import smooth
from monai_ext.networks import DrivingPointsPredictor, FoerstnerPoints, GridPoints
from monai_ext.networks.foerstner import foerstner_scores
from tests.helpers import smooth_noise

SMALL = {"channels": (4, 8), "convolutions": (1, 1), "spacing": 4}


def inputs(batch=2, shape=(17, 20, 13)):
    return [smooth_noise(batch, channels, *shape) for channels in (2, 3, 3)]


def test_an_untrained_predictor_starts_at_the_grid():
    given = inputs()
    predicted, grid = (selector(*given).positions for selector in (DrivingPointsPredictor(3, **SMALL), GridPoints(4)))
    torch.testing.assert_close(predicted, grid, atol=0.2, rtol=0)


@pytest.mark.parametrize(("options", "reach"), [({}, (3.4, 4.0, 2.6)), ({"max_voxels": 1}, (1, 1, 1))])
def test_offsets_reach_their_cap_and_no_further(options, reach):
    given, predictor = inputs(), DrivingPointsPredictor(3, **SMALL, **options)
    predictor.head.weight.data *= 1e5
    offsets = predictor(*given).positions - GridPoints(4)(*given).positions
    torch.testing.assert_close(offsets.abs().amax((0, 2)), torch.tensor(reach).float(), atol=1e-3, rtol=0)


def test_copies_multiply_the_points():
    points = DrivingPointsPredictor(3, copies=3, **SMALL)(*inputs())
    assert points.positions.shape == (2, 3, 3 * 4 * 5 * 3)
    assert len(points.positions[0].t().unique(dim=0)) == 180


@pytest.mark.parametrize("attraction", [False, True])
def test_both_images_and_both_feature_maps_move_the_points(attraction):
    given = [part.requires_grad_() for part in inputs(1)]
    DrivingPointsPredictor(3, attraction=attraction, **SMALL)(*given).positions.square().sum().backward()
    assert all(part.grad.abs().amax((0, 2, 3, 4)).min() > 0 for part in given)


def test_foerstner_scores_agree_with_inverting_the_structure_tensor():
    image = smooth_noise(1, 1, 24, 24, 24, sigma=1.0).double()
    taps = ((2, 1), (1, -8), (-1, 8), (-2, -1))
    slopes = torch.cat([sum(weight * image.roll(shift, axis) for shift, weight in taps) / 12 for axis in (2, 3, 4)], 1)
    tensor = smooth(slopes[0, :, None] * slopes[0], 1.4).permute(2, 3, 4, 0, 1)
    expected = 1 / tensor.inverse().diagonal(dim1=-2, dim2=-1).sum(-1)
    inner = (slice(7, -7),) * 3
    torch.testing.assert_close(foerstner_scores(image)[0, 0][inner], expected[inner].float(), rtol=1e-3, atol=0)


def test_foerstner_points_find_the_corners_of_a_box():
    image = torch.zeros(1, 1, 30, 32, 34)
    image[..., 8:22, 8:24, 8:26] = 1
    corners = torch.tensor(list(itertools.product((8.0, 21), (8, 23), (8, 25))))
    found = FoerstnerPoints().locate(image, 8)[0].t()
    assert torch.cdist(corners, found).amin(1).max() < 2


def test_a_flat_image_still_gives_distinct_points():
    blank = torch.zeros(1, 2, 12, 12, 12)
    assert len(FoerstnerPoints(4)(blank, blank, blank).positions[0].t().unique(dim=0)) == 27
