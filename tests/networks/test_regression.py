import pytest
import torch
from monai.data import DataLoader, Dataset, MetaTensor
from torch import nn

from monai_ext.networks import CollaborativeDictionary, IntensityFeatures, RegressionRegistrationNet
from monai_ext.networks.regression import _demons_force
from tests.helpers import smooth_noise


@pytest.mark.parametrize("axis", range(3))
def test_the_demons_force_points_from_the_fixed_to_the_moving_image(axis):
    fixed = smooth_noise(1, 1, 24, 24, 24, sigma=1.5)
    pair = torch.cat([fixed, 3 * fixed.roll(1, 2 + axis)], dim=1)
    force = _demons_force(pair, torch.ones_like(pair))
    mean = force[0, :, 4:-4, 4:-4, 4:-4].mean((1, 2, 3))
    assert mean[axis] > 0.2 and mean.norm() < 1.05 * mean[axis]
    torch.testing.assert_close(_demons_force(pair.flip(1), torch.ones_like(pair)), -force)


@pytest.mark.parametrize(("is_related", "weight"), [(True, 0), (False, 5)])
def test_organs_fade_when_the_scans_share_detail(is_related, weight):
    images = smooth_noise(2, 1, 1, 36, 36, 36)
    pair, organs = torch.cat([images[0], images[0 if is_related else 1]], dim=1), [torch.ones(1, 1, 36, 36, 36)] * 2
    options = {"anatomy": nn.Identity(), "anatomy_weight": 5.0, "anatomy_fade": (0.3, 0.5)}
    network = RegressionRegistrationNet(nn.Identity(), IntensityFeatures(), **options)
    assert network.extract_features(pair, torch.ones_like(pair), organs)[0][:, 1].unique().tolist() == [weight]


def test_a_dictionary_is_fitted_from_a_monai_loader():
    images, network = torch.rand(3, 1, 8, 8, 8), nn.Sequential(nn.Conv3d(1, 4, 3))
    loader = DataLoader(Dataset([{"image": MetaTensor(image), "label": 0} for image in images]))
    codes = (CollaborativeDictionary(5, 4).fit_network(network, "0", one).codes for one in (loader, images[:, None]))
    torch.testing.assert_close(*codes)
