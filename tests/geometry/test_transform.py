import numpy as np
import pytest

from monai_ext.geometry import SpatialTransform
from tests.helpers import random_grid, rigid, smooth_noise


@pytest.fixture
def affine():
    return SpatialTransform(matrix=rigid((10, -20, 30), (5, 6, -7)) @ np.diag([1.1, 0.9, 1.2, 1]))


@pytest.fixture
def bent():
    grid = random_grid(np.random.default_rng(0), (30, 32, 34))
    return SpatialTransform(smooth_noise(1, 3, *grid.shape, sigma=5, size=2), grid)


POINTS = np.random.default_rng(0).uniform(-5, 5, (50, 3))


def test_affine_transforms_invert_and_compose_without_a_grid(affine):
    far = 100 * POINTS
    assert affine.then(affine.inverse()).vectors is None
    np.testing.assert_allclose(affine.inverse().map_points(affine.map_points(far)), far, atol=1e-9)
    np.testing.assert_allclose(affine.unmap_points(affine.map_points(far)), far, atol=1e-9)


@pytest.mark.parametrize("order", [1, -1])
def test_a_field_and_an_affine_transform_compose_in_either_order(order, affine, bent):
    first, second = (affine, bent)[::order]
    both, far = first.then(second), POINTS + 900
    np.testing.assert_allclose(both.map_points(POINTS), second.map_points(first.map_points(POINTS)), atol=0.15)
    np.testing.assert_allclose(both.map_points(far), affine.map_points(far), atol=1e-6)


def test_only_a_field_that_is_affine_is_simplified(affine, bent):
    dense = SpatialTransform(affine.on(bent.grid).field, bent.grid)
    assert bent.simplified() is bent and dense.simplified().vectors is None
    np.testing.assert_allclose(dense.simplified().matrix, affine.matrix, atol=1e-4)
