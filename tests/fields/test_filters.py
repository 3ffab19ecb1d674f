import torch
import torch.nn.functional as F
from scipy import ndimage

from monai_ext.fields import laplacian, resize, resize_field, smooth


def test_smooth_agrees_with_scipy_away_from_the_edge():
    volume, inner = torch.rand(20, 22, 24), (slice(6, -6),) * 3
    expected = torch.from_numpy(ndimage.gaussian_filter(volume.numpy(), (2, 0, 1), truncate=3))
    torch.testing.assert_close(smooth(volume, (2, 0, 1))[inner], expected[inner])


def test_smooth_keeps_a_constant_up_to_the_edge_even_under_autocast():
    volume = torch.full((2, 3, 5, 6, 7), 123.456)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(smooth(volume, 3), volume)


def test_resize_interpolates_when_enlarging_and_averages_when_shrinking():
    volume = torch.rand(2, 3, 6, 8, 12)
    torch.testing.assert_close(resize(volume, (9, 8, 31)), F.interpolate(volume, (9, 8, 31), mode="trilinear"))
    torch.testing.assert_close(resize(volume, (3, 2, 4)), F.avg_pool3d(volume, (2, 4, 3)))


def test_resize_field_changes_the_unit_of_each_axis():
    resized = resize_field(torch.ones(1, 3, 4, 6, 8), (8, 3, 8))
    torch.testing.assert_close(resized, torch.tensor([2, 0.5, 1]).view(1, 3, 1, 1, 1).expand(1, 3, 8, 3, 8))


def test_laplacian_agrees_with_scipy():
    volume = torch.rand(5, 6, 7)
    torch.testing.assert_close(laplacian(volume), torch.from_numpy(ndimage.laplace(volume.numpy(), mode="nearest")))


def test_use_under_inference_mode_does_not_break_later_training():
    with torch.inference_mode():
        smooth(torch.rand(11, 11, 11), 1.234)
    volume = torch.rand(11, 11, 11, requires_grad=True)
    smooth(volume, 1.234).sum().backward()
    torch.testing.assert_close(volume.grad.mean(), torch.tensor(1.0))
