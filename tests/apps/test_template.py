import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import monai_ext
from monai_ext.apps.averaging import Average
from monai_ext.apps.mean_shape import MeanShape
from monai_ext.fields import jacobian_determinant
from monai_ext.geometry import SpatialTransform
from monai_ext.io import read_scan
from tests.apps.bodies import PHANTOM, results, table, write_subjects
from tests.helpers import ROOT, rigid

BODY, LABELS = PHANTOM.moving, PHANTOM.moving_label
SIZES = {"a": 0.88, "b": 0.94, "c": 1.2}
MEAN_VOLUME = np.mean(np.array([*SIZES.values()]) ** 3)


def scaled(size):
    return np.diag([size, size, size, 1])


def volumes(labels):
    return np.bincount(labels.array.ravel())[1:] * labels.grid.volume / labels.array.size


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """One body in three sizes, places and brightnesses, and its mirror image; by two processes."""
    folder = tmp_path_factory.mktemp("template")
    subjects = {
        name: [
            one.moved(rigid((0, 0, 5 * n), (20 * n, 0, 0)) @ scaled(size))
            for one in (replace(BODY, array=BODY.array * 3**n), LABELS)
        ]
        for n, (name, size) in enumerate(SIZES.items())
    }
    mirrored = [replace(one, array=one.array[::-1]).moved(scaled(1.25)) for one in (BODY, LABELS)]
    write_subjects(folder / "scans", **subjects, mirrored=mirrored)
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    words = "-m", "monai_ext", "template", folder / "scans", "--output_dir", folder / "out", "--rounds=2", "--fast"
    ended = subprocess.run([*torchrun, "--nproc_per_node=2", *words], cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return folder, ended.stderr


def test_the_template_has_the_mean_volumes_and_the_median_brightness(built):
    image, labels = (read_scan(built[0] / f"out/{name}.nii.gz") for name in ("template", "template_label"))
    np.testing.assert_allclose(volumes(labels), MEAN_VOLUME * volumes(LABELS), rtol=0.05)
    assert np.median(image.array[image.array > 600]) == pytest.approx(3 * np.median(BODY.array[BODY.array > 200]), 0.1)
    body = np.mean(image.array > 3 * 150) * image.grid.volume
    assert body == pytest.approx(MEAN_VOLUME * np.mean(BODY.array > 150) * BODY.grid.volume, rel=0.05)


def test_each_transform_brings_its_scan_onto_the_template(built):
    fused = read_scan(built[0] / "out/template_label.nii.gz").array
    for name in SIZES:
        transform = monai_ext.Displacement.read(built[0] / f"out/scans/{name}/displacement.nii.gz")
        warped = transform.warp_labels(built[0] / f"scans/labels/{name}.nii")
        assert np.mean((warped == fused)[fused > 0]) > 0.8


def test_a_doubtful_scan_is_named_and_left_out_and_a_rerun_in_another_order_changes_nothing(built):
    folder, said = built
    assert [row["used"] for row in table(folder / "out/scans.csv")] == ["True", "True", "True", "False"]
    assert "Scan mirrored is doubtful, and was left out" in said
    before = results(folder / "out")
    lines = (f"scans/images/{name}.nii,scans/labels/{name}.nii" for name in ("mirrored", "c", "b", "a"))
    (folder / "reversed.csv").write_text("\n".join(["image,label", *lines]))
    rows = monai_ext.template(folder / "reversed.csv", folder / "out", rounds=2, fast=True)
    assert results(folder / "out") == before and "mirrored" in rows[-1]["note"]


@pytest.mark.parametrize("reference", [0, 2])
def test_the_mean_shape_is_the_same_from_any_reference(reference):
    poses = [rigid((0, 0, 20 * n), (9 * n, 0, 0)) @ scaled(size) for n, size in enumerate(SIZES.values(), -1)]
    mean = MeanShape(own := BODY.grid.moved(poses[reference]))
    for pose in poses:
        mean.add(SpatialTransform(None, own, pose @ np.linalg.inv(poses[reference])), BODY.grid.moved(pose))
    found = mean.to_reference()
    shrinkage = jacobian_determinant(found.field)[..., 4:-4, 4:-4, 4:-4] * MEAN_VOLUME
    torch.testing.assert_close(
        shrinkage, torch.full_like(shrinkage, np.linalg.det(poses[reference])), rtol=0.01, atol=0
    )
    middle = np.linalg.inv(found.matrix) @ poses[reference]
    np.testing.assert_allclose(middle, scaled(np.cbrt(MEAN_VOLUME)), atol=0.05)


def test_a_scan_counts_only_where_it_has_data_and_a_disputed_label_keeps_its_size():
    average, identity = Average(BODY.grid), SpatialTransform(None, BODY.grid)
    short = replace(BODY, array=np.where(np.arange(20) < 10, 3 * BODY.array, np.nan))
    average.add(identity, short, 1.0, None)
    for voxels in (-2, 0, 2):
        average.add(identity, BODY, 1.0, replace(LABELS, array=np.roll(LABELS.array, voxels, 0)))
    np.testing.assert_allclose(average.image(1)[..., :9], 1.5 * BODY.array[..., :9], rtol=1e-5)
    np.testing.assert_allclose(average.image(1)[..., 10:], BODY.array[..., 10:], rtol=1e-5)
    np.testing.assert_allclose(volumes(replace(LABELS, array=average.labels())), volumes(LABELS), rtol=0.02)


def test_results_among_the_scans_and_a_lone_scan_are_refused(tmp_path):
    scans = write_subjects(tmp_path / "scans", a=(BODY, LABELS))
    for out, cause in ((scans / "out", "would be taken for scans"), (tmp_path / "out", "two scans or more")):
        with pytest.raises(monai_ext.InputError, match=cause):
            monai_ext.template(scans, out)
        assert not out.exists()
