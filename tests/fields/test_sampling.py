import pytest
import torch
from monai.networks.blocks import Warp

from monai_ext.fields import affine_positions, is_inside, sample, voxel_grid, warp
from monai_ext.fields.table import VoxelTable


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_warp_agrees_with_monai(batch, mode):
    image, field = torch.rand(batch, 2, 7, 9, 5), 2 * torch.randn(batch, 3, 7, 9, 5)
    torch.testing.assert_close(warp(image, field, mode), Warp(mode)(image, field), atol=1e-5, rtol=0)


def test_half_precision_does_not_move_voxels():
    image = torch.rand(1, 1, 300, 4, 4).bfloat16()
    torch.testing.assert_close(warp(image, torch.zeros(1, 3, 300, 4, 4).bfloat16()), image.float(), atol=1e-4, rtol=0)


def test_affine_positions_are_the_matrix_product():
    matrix = torch.randn(4, 4)
    expected = matrix[:3, :3] @ voxel_grid((3, 4, 5)).flatten(2) + matrix[:3, 3:]
    torch.testing.assert_close(affine_positions(matrix, (3, 4, 5)).flatten(2), expected)


def test_a_voxel_reaches_half_a_step_each_way():
    along = torch.tensor([-0.6, -0.5, 3.4, 3.5])
    assert is_inside(torch.stack([along, along * 0, along * 0])[None], (4, 2, 2)).tolist() == [[[0, 1, 1, 0]]]


def test_table_agrees_with_grid_sample_in_values_and_gradients():
    volume = torch.rand(2, 5, 6, 7, 8, requires_grad=True)
    positions = (torch.rand(2, 3, 50) * 11 - 2).requires_grad_()
    ours, reference = VoxelTable(volume)(positions).movedim(-1, 1), sample(volume, positions)
    torch.testing.assert_close(ours, reference)
    gradients = [torch.autograd.grad(values.square().sum(), (volume, positions)) for values in (ours, reference)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_sampling_does_not_depend_on_the_number_of_threads(monkeypatch):
    volume, field, results = torch.rand(1, 2, 5, 6, 7), torch.randn(1, 3, 5, 6, 7), []
    for threads in (1, 4):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=threads: count)
        results.append(warp(volume, field))
    assert torch.equal(*results)
