from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_ext import InputError
from monai_ext.geometry import Grid, Scan, WorkingGrid
from monai_ext.inferers import CTWindow, match_intensities, prepare_volume
from tests.helpers import rigid

LARGE = np.diag([-6.0, -6, 15, 1])


def test_constant_padding_is_cropped_away(phantom):
    scan = phantom.moving
    padded = Scan(np.pad(scan.array, 5), scan.grid.box([-5] * 3, np.add(scan.grid.shape, 5)), "padded")
    volume, clean = prepare_volume(padded), prepare_volume(scan)
    assert torch.equal(volume.image, clean.image)
    np.testing.assert_allclose(volume.grid.affine, clean.grid.affine)


@pytest.mark.parametrize("filler", [np.nan, np.inf, -2048, -3024])
def test_ct_padding_and_non_finite_voxels_are_not_data(phantom, filler):
    array = phantom.moving.array.copy()
    array[:10, :10] = filler
    volume = prepare_volume(replace(phantom.moving, array=array))
    assert volume.mask[0, 0, :10, :10].max() == 0 and volume.mask[0, 0, 10:].min() == 1
    assert (volume.image - prepare_volume(phantom.moving).image)[0, 0, 10:].abs().max() < 0.02


def test_blank_images_and_empty_masks_are_refused(phantom):
    blank = Scan(np.zeros(phantom.fixed.grid.shape), phantom.fixed.grid, "zeros")
    with pytest.raises(InputError, match="zeros: the image is blank"):
        prepare_volume(blank)
    with pytest.raises(InputError, match="zeros: the mask is empty"):
        prepare_volume(phantom.fixed, blank)


def test_a_small_isotropic_scan_is_its_own_working_grid(phantom):
    volume = prepare_volume(replace(phantom.fixed, array=np.random.default_rng(0).random((48, 44, 40))))
    grid = WorkingGrid()(volume, volume)
    assert grid.shape == phantom.fixed.grid.shape
    np.testing.assert_allclose(grid.affine, phantom.fixed.grid.affine)


def test_a_large_scan_gets_a_bounded_isotropic_grid_over_the_shared_region():
    fixed = prepare_volume(Scan(np.random.default_rng(0).random((64, 64, 100)), Grid((64, 64, 100), LARGE), ""))
    grid = WorkingGrid(50_000, margin=0)(fixed, fixed.moved(rigid(shift=(0, 0, 900))))
    assert np.prod(grid.shape) == pytest.approx(50_000, rel=0.05)
    assert np.ptp(grid.spacing) < 1e-9
    np.testing.assert_allclose(grid.bounds_in(fixed.grid), [[0, 0, 60], [64, 64, 100]], atol=1.5)


def test_noisy_air_is_left_out_of_the_working_grid(phantom):
    array = np.pad(phantom.moving.array, 20) + np.random.default_rng(0).normal(0, 3, (88, 84, 80))
    volume = prepare_volume(Scan(array, Grid(array.shape, np.eye(4)), ""))
    np.testing.assert_allclose(WorkingGrid()(volume, volume).shape, (52, 48, 44), atol=3)


def test_an_inverted_and_remapped_image_gets_its_intensities_back(phantom):
    image = prepare_volume(phantom.moving).image
    pair = torch.cat([image, 1 - image.sqrt()], dim=1)
    assert (match_intensities(pair, torch.ones_like(pair), inverted=True)[:, 1:] - image).abs().mean() < 0.01


def test_the_fill_around_a_cylinder_includes_the_slivers_at_its_faces(phantom):
    i, j, _ = np.indices(phantom.moving.grid.shape)
    outside = np.hypot(i - 23.5, j - 21.5) > 21
    volume = prepare_volume(replace(phantom.moving, array=np.where(outside, -1000, phantom.moving.array)))
    mask = Scan(volume.without_fill().mask[0, 0].numpy(), volume.grid, "").resampled(phantom.moving.grid)
    assert mask[outside].max() == 0 and mask[12:36, 12:32].min() == 1


def test_a_ct_window_applies_to_hounsfield_units_alone(phantom):
    mr = replace(phantom.moving, array=phantom.moving.array.copy())
    mr.array[:3, :3, :3] = -140  # Ringing.
    ct = replace(mr, array=np.where(mr.array < 100, -1000, mr.array / 4 - 100))
    for scan, window in ((ct, (-125, 275)), (mr, None)):
        assert torch.equal(
            prepare_volume(scan, window=CTWindow(-125, 275)).image, prepare_volume(scan, window=window).image
        )


def test_matching_undoes_a_rising_curve():
    fixed = torch.rand(1, 1, 30, 30, 30)
    matched = match_intensities(torch.cat([fixed, fixed**0.5], dim=1), torch.ones(1, 2, 30, 30, 30))
    assert (matched[:, 1:] - fixed).abs().mean() < 0.01
