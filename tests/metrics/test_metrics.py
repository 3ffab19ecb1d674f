import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance
from scipy.stats import ttest_1samp

from monai_ext.fields import jacobian_determinant, voxel_grid
from monai_ext.metrics import (
    DeformationMetric,
    LandmarkErrorMetric,
    deformation_metrics,
    hessian_norm,
    overlap_metrics,
    paired_tests,
    similarity_metrics,
    subject_interval,
    wasserstein2,
)
from tests.helpers import smooth_noise


def test_deformation_metrics_in_slabs_equal_those_of_the_whole_field(monkeypatch):
    monkeypatch.setattr("monai_ext.metrics.deformation._SLAB_VOXELS", 700)
    field = smooth_noise(1, 3, 12, 13, 41, sigma=1.5, size=7)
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
    assert scores["labels"]["7"] == {"dice": 0.8, "hd95_mm": 5.0, "centroid_mm": 5.0}
    assert scores["labels"]["9"] == {"dice": 0.0, "hd95_mm": None, "centroid_mm": None}
    assert (scores["dice"], scores["hd95_mm"]) == (0.4, 5.0)


def test_similarity_of_inverted_unrelated_and_disjoint_images():
    image, other = torch.rand(2, 1, 1, 40, 40, 40)
    everywhere = torch.ones_like(image, dtype=torch.bool)
    assert similarity_metrics(image, 1 - image, everywhere) == pytest.approx(
        {"lncc": -1, "mse": 1 / 3, "nmi": 2}, abs=0.01
    )
    assert similarity_metrics(image, other, everywhere) == pytest.approx({"lncc": 0, "mse": 1 / 6, "nmi": 1}, abs=0.01)
    assert similarity_metrics(image, other, ~everywhere) == {"lncc": None, "mse": None, "nmi": None}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("order", "CF")
def test_hd95_agrees_with_monai(order):
    masks = smooth_noise(2, 1, 1, 20, 23, 18) > 0.3
    first, second = (np.asarray(mask[0, 0].numpy() * 2**40, order=order) for mask in masks)
    expected = compute_hausdorff_distance(*masks, include_background=True, percentile=95, spacing=[1.0, 2.0, 0.7])
    assert overlap_metrics(first, second, [2**40], np.array([1, 2, 0.7]))["hd95_mm"] == pytest.approx(float(expected))


def test_the_hessian_norm_of_a_quadratic_field():
    spacing = torch.tensor([1.0, 2.0, 0.5]).view(3, 1, 1, 1)
    x, y, z = voxel_grid((6, 7, 8))[0] * spacing
    field = torch.stack([x * x, 3 * y * z, x + y])[None] / spacing
    assert hessian_norm(field, (1, 2, 0.5)) == pytest.approx((2**2 + 2 * 3**2) ** 0.5)


def test_wasserstein_distance_of_a_shuffled_and_shifted_set():
    points = np.random.default_rng(0).normal(size=(50, 3))
    assert wasserstein2(points, points[::-1] + np.array([3, 0, 4])) == pytest.approx(5)


def test_paired_tests_against_closed_forms():
    result = paired_tests([2, 4, 6], [1, 2, 3])
    assert result == pytest.approx({"difference": 2, "wilcoxon_p": 2 / 2**3, "t_test_p": 1 - (12 / 14) ** 0.5})
    assert paired_tests([1, 2], [1, 2])["wilcoxon_p"] is None


def test_the_cumulative_metrics_average_over_batches():
    still, mirrored = torch.zeros(1, 3, 6, 6, 6), -2 * voxel_grid((6, 6, 6))
    folding, error = DeformationMetric(), LandmarkErrorMetric(spacing=(2, 1, 1))
    folding(torch.cat([still, mirrored, still]))
    folding(still)
    assert folding.aggregate() == 25
    error(still + 1, torch.tensor([[[1.0, 1, 1, 2, 2, 2], [1, 1, 1, 5, 2, 2]]]))
    assert error.aggregate() == 3


def test_the_interval_over_subjects_is_students_for_separate_pairs_and_wider_for_shared_scans():
    values = np.random.default_rng(0).normal(size=6)
    separate = subject_interval(values, [(f"a{n}", f"b{n}") for n in range(6)])
    np.testing.assert_allclose(separate, ttest_1samp(values, 0).confidence_interval())
    pairs = [(a, b) for a in range(6) for b in range(6) if a != b]
    sums = [values[a] + values[b] for a, b in pairs]
    assert np.ptp(subject_interval(sums, pairs)) > 2 * np.ptp(ttest_1samp(sums, 0).confidence_interval())
