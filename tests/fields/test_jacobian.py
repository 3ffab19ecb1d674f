import pytest
import torch

from monai_ext.fields import affine_positions, jacobian_determinant, resize_field, unfold, voxel_grid
from monai_ext.fields.simulation import growth_field
from tests.helpers import smooth_noise


def test_an_affine_map_has_its_matrix_determinant_everywhere():
    matrix = torch.eye(4) + 0.3 * torch.randn(4, 4)
    field = affine_positions(matrix, (5, 6, 7)) - voxel_grid((5, 6, 7))
    torch.testing.assert_close(jacobian_determinant(field), matrix[:3, :3].det().expand(1, 1, 5, 6, 7))


@pytest.mark.parametrize("seed", range(5))
def test_unfolded_fields_have_no_folds_on_a_finer_grid(seed):
    torch.manual_seed(seed)
    field = smooth_noise(2, 3, 16, 18, 20, sigma=1.5, size=8)
    assert jacobian_determinant(field).min() < 0
    assert jacobian_determinant(resize_field(unfold(field), (37, 40, 45))).min() > 0


def test_unfold_changes_nothing_far_from_a_fold():
    field = smooth_noise(1, 3, 30, 12, 12, sigma=3, size=0.5)
    field[0, 0, 4, 6, 6] = 3
    repaired = unfold(field)
    assert jacobian_determinant(repaired).min() > 0
    assert torch.equal(repaired[:, :, 15:], field[:, :, 15:])


def test_unfolding_leaves_a_truly_compressed_region_compressed():
    field = growth_field((40, 40, 40), [1, 1, 1], (20, 20, 20), 9, 8.0)
    assert jacobian_determinant(unfold(field, floor=0.3))[0, 0, 20, 20, 20] == pytest.approx(1 / 8, rel=0.3)
