import itertools

import pytest
import torch

from monai_ext.fields import voxel_grid
from monai_ext.networks import ConcatFeatures, ContrastGate, GradientFeatures, IntensityFeatures, MINDFeatures
from tests.helpers import smooth_noise


@pytest.mark.parametrize("dilation", [1, 2])
def test_mind_agrees_with_its_definition(dilation):
    image = torch.rand(11, 11, 11)
    neighbors = [side * dilation * axis for axis in torch.eye(3, dtype=torch.int) for side in (-1, 1)]

    def patch(offset):
        return image[tuple(slice(4 + at, 7 + at) for at in offset)]

    taps = torch.tensor([1.0, 3, 1])
    weights = taps[:, None, None] * taps[:, None] * taps
    pairs = [(a, b) for a, b in itertools.combinations(neighbors, 2) if (a + b).any()]
    distances = torch.stack([(weights * (patch(a) - patch(b)).square()).sum() for a, b in pairs])
    excess = distances - distances.min()
    found = MINDFeatures(dilation, noise=0)(image[None, None])[0, :, 5, 5, 5]
    torch.testing.assert_close(found.sort().values, (-excess / excess.mean()).exp().sort().values)


def test_mind_is_blind_to_the_scale_and_sign_of_contrast():
    image = torch.rand(2, 1, 8, 9, 10)
    torch.testing.assert_close(MINDFeatures()(500 - 300 * image), MINDFeatures()(image), atol=1e-4, rtol=0)


def test_gradient_features_of_a_ramp_are_its_direction():
    i, j, _ = voxel_grid((16, 16, 16))[0]
    found = GradientFeatures()((30 * i - 40 * j)[None, None])[0, :, 8, 8, 8]
    torch.testing.assert_close(found, torch.tensor([0.6, -0.8, 0]), atol=0.02, rtol=0)


def test_concatenated_features_are_weighted_and_leave_the_image_alone():
    image = torch.ones(1, 1, 6, 6, 6)
    features = ConcatFeatures([IntensityFeatures(), MINDFeatures()], [3, 0.5])(image)
    assert features[0, :, 2, 2, 2].tolist() == [3] + [0.5] * 12
    assert image.max() == 1


@pytest.mark.parametrize(
    ("remap", "shared_structure", "expected"),
    [
        (lambda image: 2 * image + 1, True, [1, 1, 1]),
        (lambda image: image.abs(), True, [1, 0, 0]),
        (lambda image: image + 2 * smooth_noise(1, 1, 40, 40, 40), False, [1, 1, 0]),
    ],
    ids=["one contrast", "mixed contrast", "unlike bodies"],
)
def test_the_gate_keeps_the_features_that_a_pair_shares(remap, shared_structure, expected):
    image, features = smooth_noise(1, 1, 40, 40, 40), smooth_noise(1, 3, 40, 40, 40)
    pair = torch.cat([image, remap(image)], dim=1)
    others = features if shared_structure else smooth_noise(1, 3, 40, 40, 40)
    weights = ContrastGate(invariant_channels=1)(pair, features, others, torch.ones_like(pair))
    assert weights.flatten().tolist() == expected
