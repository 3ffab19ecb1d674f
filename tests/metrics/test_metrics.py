import numpy as np
import pytest
import torch

from monai_ext.fields import jacobian_determinant
from monai_ext.metrics import deformation_metrics, overlap_metrics, similarity_metrics
from tests.helpers import smooth_noise


def test_deformation_metrics_in_slabs_equal_those_of_the_whole_field():
    field = smooth_noise(1, 3, 75, 12, 12, sigma=1.5, size=7)
    determinant = jacobian_determinant(field)[..., 2:-2, 2:-2, 2:-2].numpy()
    expected = {"folded_percent": 100 * np.mean(determinant <= 0), "sdlogj": np.log((determinant + 3).clip(1e-9)).std()}
    assert expected["folded_percent"] > 0
    assert deformation_metrics(field) == pytest.approx(expected, rel=1e-4)


def test_dice_and_hd95_of_a_shifted_cube_and_of_a_lost_label():
    fixed = np.zeros((20, 20, 20), np.uint8)
    fixed[4:14, 4:14, 4:14] = 7
    warped = np.roll(fixed, 2, axis=2)
    fixed[0, 0, 0] = 9
    scores = overlap_metrics(fixed, warped, [7, 9], np.array([1.0, 1.0, 2.5]))
    assert scores["labels"] == {"7": {"dice": 0.8, "hd95_mm": 5.0}, "9": {"dice": 0.0, "hd95_mm": None}}
    assert (scores["dice"], scores["hd95_mm"]) == (0.4, 5.0)


def test_similarity_of_inverted_unrelated_and_disjoint_images():
    image, other = torch.rand(2, 1, 1, 40, 40, 40)
    everywhere = torch.ones_like(image, dtype=torch.bool)
    assert similarity_metrics(image, 1 - image, everywhere) == pytest.approx({"lncc": -1, "nmi": 2}, abs=0.01)
    assert similarity_metrics(image, other, everywhere) == pytest.approx({"lncc": 0, "nmi": 1}, abs=0.01)
    assert similarity_metrics(image, other, ~everywhere) == {"lncc": None, "nmi": None}
