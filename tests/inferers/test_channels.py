"""Further images of both visits drive the deformation too."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from monai_ext import Displacement, InputError, Registrar, register_cohort
from monai_ext.geometry import Scan
from tests.helpers import cropped, mean_error


@pytest.fixture(scope="module")
def outlines(phantom):
    """The phantom's scans with nothing inside the body but noise."""
    rng = np.random.default_rng(0)
    bodies = (ndimage.binary_fill_holes(scan.array > 120) for scan in (phantom.fixed, phantom.moving))
    return [Scan(400 * body + rng.normal(-200, 5, body.shape), phantom.fixed.grid, "outline") for body in bodies]


@pytest.mark.parametrize("bundle", ["general", "abdomen_mr"])
def test_a_channel_on_a_grid_of_its_own_supplies_the_detail_that_the_first_lacks(bundle, outlines, phantom):
    grid = phantom.moving.grid.resized((40, 40, 30)).transposed()
    channels = [(phantom.fixed, Scan(phantom.moving.resampled(grid), grid, "channel"))]
    registrar = Registrar(bundle, "cpu")
    alone, both = (mean_error(registrar(*outlines, channels=given), phantom) for given in ([], channels))
    assert both < 0.5 * alone


def test_a_channel_that_covers_little_or_shows_nothing_does_no_harm(registrar, phantom):
    pair, rng = (phantom.fixed, phantom.moving), np.random.default_rng(0)
    slabs = tuple(cropped(scan, (0, 0, start), (48, 44, 26)) for scan, start in zip(pair, (8, 14), strict=True))
    noise = tuple(replace(scan, array=rng.random(scan.grid.shape)) for scan in pair)
    alone = mean_error(registrar(*pair), phantom)
    for channel in (slabs, noise):
        assert mean_error(registrar(*pair, channels=[channel]), phantom) < alone + 0.3


def test_a_cohorts_table_gives_channels(registrar, outlines, phantom, save, tmp_path):
    files = [save(f"{number}.nii", scan) for number, scan in enumerate([*outlines, phantom.fixed, phantom.moving])]
    (tmp_path / "pairs.csv").write_text("name,fixed,moving,fixed_channel2,moving_channel2\na," + ",".join(files))
    register_cohort(tmp_path / "pairs.csv", tmp_path / "out", device="cpu")
    expected = registrar(*files[:2], channels=[files[2:]]).field
    assert (Displacement.read(tmp_path / "out/a/displacement.nii.gz").field - expected).abs().max() < 1e-3


def test_channels_that_cannot_be_used_are_refused(registrar, phantom, command, capsys):
    pair = phantom.fixed, phantom.moving
    with pytest.raises(InputError, match="list of pairs"):
        registrar(*pair, channels=["fixed.nii", "moving.nii"])
    with pytest.raises(InputError, match="--stop_after leaves out"):
        registrar(*pair, channels=[pair], stop_after="rigid")
    with pytest.raises(SystemExit, match="go together"):
        command("register", "a.nii", "b.nii", "--output_dir", "out", "--fixed_channel2", "c.nii")
