import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

import monai_ext
from monai_ext.apps.rigid_fit import RigidFit
from monai_ext.inferers import prepare_volume
from monai_ext.io.nifti import write_nifti
from tests.apps.bodies import PHANTOM, results, table
from tests.helpers import mean_error, random_grid, rigid

BODY = PHANTOM.moving
UPTAKE = BODY.array * ndimage.gaussian_filter(np.array([1, 0.4, 3, 1, 1.5])[PHANTOM.moving_label.array], 0.6)
MOTIONS = rigid((0, 0, 6), (3, -2, 1)), np.eye(4), rigid((-3, 2, 0), (0, 1, -2.5))


def after(motion, values, grid=BODY.grid):
    """What lay at x now lies at `motion @ x`, in RAS."""
    return ndimage.affine_transform(values, grid.index_map(grid.moved(motion)), mode="nearest")


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    """Volume 1 has taken up contrast and volume 3 is faint. Volume 4 is a mirror image, and volume 5 blank."""
    folder = tmp_path_factory.mktemp("motion")
    volumes = [*map(after, MOTIONS, (UPTAKE, BODY.array, BODY.array / 9)), BODY.array[::-1], 0 * BODY.array]
    write_nifti(folder / "dwi.nii", volumes, "f4", BODY.grid, [5], seconds=2.5)
    np.savetxt(folder / "dwi.bvec", [[1] * 5, [0] * 5, [0] * 5])
    return folder, volumes, monai_ext.motion_correct(folder / "dwi.nii", folder / "out", reference_volume=2)


def test_the_table_has_the_motion_in_lps(corrected):
    rows = table(corrected[0] / "out/motion.csv")[:3]
    shifts, turns = (
        [[float(row[title.format(axis)]) for axis in "xyz"] for row in rows]
        for title in ("shift_{}_mm", "turn_{}_degrees")
    )
    np.testing.assert_allclose(shifts, [[-3, 2, 1], [0, 0, 0], [0, -1, -2.5]], atol=0.2)
    np.testing.assert_allclose(turns, [[0, 0, 6], [0, 0, 0], [3, -2, 0]], atol=0.5)


def test_the_series_is_aligned_and_a_doubtful_or_failed_volume_stays_as_it_is(corrected):
    folder, volumes, rows = corrected
    image = nibabel.load(folder / "out/corrected.nii.gz")
    series, inner = np.moveaxis(image.get_fdata(), -1, 0), (slice(3, -3),) * 3
    assert image.header.get_zooms() == (4, 4, 4, 2.5) and np.allclose(image.affine, BODY.grid.affine)
    assert abs(series[0] - UPTAKE)[inner].mean() < 0.4 * abs(volumes[0] - UPTAKE)[inner].mean()
    np.testing.assert_array_equal(series[[1, 3, 4]], np.float32(volumes)[[1, 3, 4]])
    assert [row["verdict"] for row in rows] == 3 * ["plausible"] + ["doubtful", "failed"]
    assert "mirrored" in rows[3]["note"] and "volume 5: the image is blank" in rows[4]["note"]


def test_a_gradient_turns_with_its_volume(corrected):
    directions, angle = np.loadtxt(corrected[0] / "out/corrected.bvec").T, np.radians(6)
    # The first axis of FSL points left here. The body turned from right to front, so the gradient did the reverse.
    np.testing.assert_allclose(directions[[0, 1, 3]], [[np.cos(angle), np.sin(angle), 0], *2 * [[1, 0, 0]]], atol=0.01)


def test_a_rerun_does_only_what_is_missing(corrected, command, tmp_path):
    out = shutil.copytree(corrected[0] / "out", tmp_path / "out")
    shutil.rmtree(out / "volumes/2")
    before = results(out / "volumes")
    with pytest.raises(SystemExit, match="1 of 5 volumes failed"):
        command("motion_correct", corrected[0] / "dwi.nii", "--output_dir", out, "--reference_volume=2", "--fill=nan")
    assert before.items() < results(out / "volumes").items()
    assert np.isnan(nibabel.load(out / "corrected.nii.gz").dataobj[-1, 0, 0, 0])


def test_a_deformation_is_undone(phantom, tmp_path):
    later = replace(phantom.moving, array=phantom.moving.array**2 / 100)
    write_nifti(tmp_path / "s.nii", [phantom.fixed.array, later.array], "f4", later.grid, [2])
    monai_ext.motion_correct(tmp_path / "s.nii", tmp_path / "out", deformable=True, fast=True)
    transform = monai_ext.Displacement.read(tmp_path / "out/volumes/2/displacement.nii.gz")
    assert mean_error(transform, phantom) < 1 < mean_error(transform.nearest_affine(), phantom)
    series = nibabel.load(tmp_path / "out/corrected.nii.gz").get_fdata()
    np.testing.assert_allclose(series[..., 1], transform.warp_image(later), atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_last_fit_holds_on_any_grid_and_for_an_inverted_contrast(seed):
    grid, motion = random_grid(np.random.default_rng(seed), BODY.grid.shape), rigid((2, -1, 3), (1, 0.5, -1))
    volumes = [
        prepare_volume(replace(BODY, array=one, grid=grid)) for one in (BODY.array, -after(motion, UPTAKE, grid))
    ]
    found, corners = RigidFit()(*volumes, motion @ rigid((1, 1, -1), (0.6, -0.6, 0.5))), 15 * np.eye(3)
    np.testing.assert_allclose(apply_affine(found, corners), apply_affine(motion, corners), atol=0.2)


def test_the_last_fit_follows_only_what_a_mask_holds():
    motion, is_low = rigid(shift=(1.5, -1, 0)), np.indices(BODY.grid.shape)[2] < 11
    moving = replace(BODY, array=np.where(is_low, BODY.array, after(motion, BODY.array)))
    found = RigidFit()(prepare_volume(BODY, replace(BODY, array=~is_low)), prepare_volume(moving), np.eye(4))
    np.testing.assert_allclose(apply_affine(found, [0, 0, 20]), [1.5, -1, 20], atol=0.2)


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [(1, {}, "one volume"), (2, {"reference_volume": 0}, "one of 1 to 2"), (3, {}, "three rows of 3 numbers")],
)
def test_what_is_no_series_is_refused(count, options, cause, tmp_path):
    write_nifti(tmp_path / "s.nii", count * [BODY.array], "f4", BODY.grid, [count])
    np.savetxt(tmp_path / "s.bvec", np.ones((3, 2)))
    with pytest.raises(monai_ext.InputError, match=cause):
        monai_ext.motion_correct(tmp_path / "s.nii", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
