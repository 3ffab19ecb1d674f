import pytest
import torch

from monai_ext.fields import compose, integrate, invert, jacobian_determinant, voxel_grid, warp
from tests.helpers import smooth_noise

INNER = (..., *[slice(6, -6)] * 3)


def linear_field(matrix):
    return torch.einsum("ab,nbijk->naijk", matrix, voxel_grid((21, 21, 21)) - 10)


def test_composing_linear_maps_multiplies_their_matrices_in_order():
    first, second, eye = 0.1 * torch.randn(3, 3), 0.1 * torch.randn(3, 3), torch.eye(3)
    expected = linear_field((eye + first) @ (eye + second) - eye)
    torch.testing.assert_close(compose(linear_field(first), linear_field(second))[INNER], expected[INNER])


def test_a_composed_field_warps_like_two_warps():
    image = voxel_grid((24, 24, 24)).expand(2, -1, -1, -1, -1)
    first, second = (smooth_noise(2, 3, 24, 24, 24, sigma=4, size=2) for _ in range(2))
    torch.testing.assert_close(warp(image, compose(first, second))[INNER], warp(warp(image, first), second)[INNER])


def test_integrating_a_linear_velocity_gives_the_matrix_exponential():
    velocity = 0.15 * torch.randn(3, 3)
    expected = linear_field(torch.matrix_exp(velocity) - torch.eye(3))
    torch.testing.assert_close(integrate(linear_field(velocity))[INNER], expected[INNER], atol=0.01, rtol=0)


def test_a_constant_velocity_keeps_its_length_at_the_edge():
    velocity = torch.full((1, 3, 6, 6, 6), 3.0)
    torch.testing.assert_close(integrate(velocity), velocity)


@pytest.mark.parametrize("seed", range(5))
def test_a_field_after_its_inverse_is_the_identity(seed):
    torch.manual_seed(seed)
    field = integrate(smooth_noise(2, 3, 24, 26, 28, sigma=4, size=6))
    assert jacobian_determinant(field).min() > 0
    assert compose(field, invert(field))[INNER].abs().max() < 0.01


@pytest.mark.parametrize("operation", [lambda u: integrate(u, 2), lambda u: invert(u, 3), jacobian_determinant])
def test_gradients_match_finite_differences(operation):
    field = smooth_noise(1, 3, 4, 3, 3, sigma=1, size=0.4).double().requires_grad_()
    assert torch.autograd.gradcheck(operation, field)
