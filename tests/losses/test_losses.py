import itertools

import numpy as np
import pytest
import torch

from monai_ext.fields import affine_positions, voxel_grid
from monai_ext.losses import BendingEnergyLoss, SignedLNCCLoss


def test_lncc_is_pearson_correlation_in_each_window_including_at_the_edge():
    a, b = torch.rand(2, 1, 1, 4, 5, 6)
    found = SignedLNCCLoss(3, flat_variance=1e-9).correlation(a, b)[0, 0]
    for index in itertools.product(*map(range, found.shape)):
        window = (0, 0, *(slice(max(at - 1, 0), at + 2) for at in index))
        assert found[index] == pytest.approx(np.corrcoef(a[window].flatten(), b[window].flatten())[0, 1], abs=1e-4)


@pytest.mark.parametrize(("scale", "offset", "expected"), [(1, 0, -1), (1e3, -3e3, -1), (1e-4, 0, -1), (-2, 5, 1)])
def test_lncc_ignores_units_but_not_sign(scale, offset, expected):
    image = torch.rand(2, 1, 9, 9, 9)
    assert SignedLNCCLoss()(image * scale + offset, image) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("levels", [(0.9, 0.77), (-1000.0, -3024.0), (0.0, 0.0)])
def test_flat_regions_score_zero_with_finite_gradients_under_autocast(levels):
    a, b = (torch.full((1, 1, 24, 8, 8), level) for level in levels)
    a[:, :, :4] *= torch.rand(4, 8, 8)
    a.requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        correlation = SignedLNCCLoss().correlation(a, b)
    correlation.mean().backward()
    assert correlation.abs().max() < 0.02
    assert a.grad.isfinite().all()


def test_lncc_counts_only_the_mask():
    image, mask = torch.rand(1, 1, 20, 8, 8), torch.zeros(1, 1, 20, 8, 8)
    other = torch.cat([image[:, :, :10], -image[:, :, 10:]], dim=2)
    mask[:, :, :6] = 1
    assert SignedLNCCLoss()(other, image, mask) == pytest.approx(-1, abs=0.01)


def test_an_affine_field_has_no_bending_energy():
    assert BendingEnergyLoss()(affine_positions(torch.randn(4, 4), (5, 6, 7))) < 1e-10


def test_bending_energy_of_a_quadratic_in_millimeters():
    spacing = torch.tensor([0.5, 2.0, 3.0]).view(1, 3, 1, 1, 1)
    x, y, z = (voxel_grid((6, 6, 6)) * spacing)[0]
    field = torch.stack([x * x, 3 * y * z, 0 * z])[None] / spacing
    assert BendingEnergyLoss((0.5, 2.0, 3.0))(field) == pytest.approx((2**2 + 2 * 3**2) / 3, rel=1e-4)


def test_an_alternating_field_is_not_free():
    assert BendingEnergyLoss()((voxel_grid((6, 6, 6)) % 2) * 2 - 1) == pytest.approx(16)


def test_lncc_has_the_right_gradient_for_both_images():
    images = [torch.rand(2, 1, 4, 5, 6, dtype=torch.double, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(SignedLNCCLoss(3, flat_variance=1e-12).correlation, images)
