import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest

import monai_ext
from monai_ext import InputError
from monai_ext.io import Displacement, read_scan
from monai_ext.io.checkpoints import read_checkpoint, write_checkpoint
from monai_ext.job import RegistrationJob
from tests.helpers import full_disk, mean_error, moved, rigid, snapshot, visible


@pytest.fixture
def job(phantom, save, tmp_path):
    files = {name: save(f"{name}.nii.gz", getattr(phantom, name)) for name in ("fixed", "moving")}
    for side in ("fixed", "moving"):
        files[f"{side}_label"] = save(f"{side}_label.nii.gz", getattr(phantom, f"{side}_label"))
        files[f"{side}_landmarks"] = tmp_path / f"{side}.csv"
        np.savetxt(files[f"{side}_landmarks"], getattr(phantom, f"{side}_points"), delimiter=",")
    return RegistrationJob(output_dir=tmp_path / "out", **files)


def test_the_outputs_and_their_metrics(job, registrar, phantom):
    job.run(registrar.pipeline)
    names = {"displacement.nii.gz", "warped.nii.gz", "warped_label.nii.gz", "metrics.json", "report.html"}
    assert visible(job.output_dir) == {*names, "affine.tfm"}
    metrics = json.loads((job.output_dir / "metrics.json").read_text())
    distance = np.linalg.norm(phantom.fixed_points - phantom.moving_points, axis=1).mean()
    assert metrics["landmarks"]["before"]["tre_mm"] == pytest.approx(distance)
    assert metrics["landmarks"]["after"]["tre_mm"] < 0.5
    assert metrics["overlap"]["before"]["dice"] < 0.6 < 0.9 < metrics["overlap"]["after"]["dice"]
    assert metrics["overlap"]["after"]["hd95_mm"] <= 2
    assert metrics["similarity"]["after"]["lncc"] > metrics["similarity"]["before"]["lncc"] + 0.2
    assert metrics["folded_percent"] == 0 < metrics["sdlogj"]


def test_a_rerun_without_labels_leaves_no_old_ones(job, registrar):
    job.run(registrar.pipeline)
    field = (job.output_dir / "displacement.nii.gz").read_bytes()
    replace(job, fixed_label=None, moving_label=None).run(registrar.pipeline)
    assert not (job.output_dir / "warped_label.nii.gz").exists()
    assert (job.output_dir / "displacement.nii.gz").read_bytes() == field


def test_a_failure_while_writing_keeps_the_earlier_result(job, registrar, monkeypatch):
    def no_space(*arguments):
        raise OSError(28, "No space left on device")

    job.run(registrar.pipeline)
    earlier = snapshot(job.output_dir)
    monkeypatch.setattr("monai_ext.job.write_array", no_space)
    with pytest.raises(InputError, match="No space left"):
        job.run(registrar.pipeline)
    assert snapshot(job.output_dir) == earlier


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fixed": None}, "--fixed is required"),
        ({"moving": "absent.nii"}, r"absent\.nii: no such file"),
        ({"moving_mask": ""}, "--moving_mask must be a path"),
        ({"moving_label": None}, "needs --moving_label"),
        ({"moving_landmarks": None}, "go together"),
    ],
)
def test_bad_options_are_refused_before_any_work(job, change, message):
    with pytest.raises(InputError, match=message):
        replace(job, **change).run(pipeline=None)
    assert not job.output_dir.exists()


def test_an_input_is_never_overwritten(job, phantom, save, tmp_path):
    with pytest.raises(InputError, match="would be overwritten"):
        replace(job, moving=save("warped.nii.gz", phantom.moving), output_dir=tmp_path).run(pipeline=None)


def test_landmarks_must_pair_up(job):
    Path(job.moving_landmarks).write_text("1,2,3")
    with pytest.raises(InputError, match=r"has 200 points but .* has 1"):
        job.run(pipeline=None)


def test_labels_must_lie_on_their_image(job, phantom, save):
    far = save("far.nii", moved(phantom.moving_label, rigid(shift=(500, 0, 0))))
    with pytest.raises(InputError, match=r"far\.nii: its header places it outside"):
        replace(job, moving_label=far).run(pipeline=None)


def test_a_disk_that_really_fills_up_leaves_nothing_and_a_rerun_finishes(job, registrar, tmp_path):
    write_checkpoint(tmp_path / "checkpoint.pt", "earlier")
    with full_disk(500_000):
        with pytest.raises(InputError, match="cannot write there"):
            job.run(registrar.pipeline)
        with pytest.raises(InputError, match="cannot write there"):
            write_checkpoint(tmp_path / "checkpoint.pt", np.zeros(100_000))
    assert not job.output_dir.exists() and read_checkpoint(tmp_path / "checkpoint.pt") == "earlier"
    assert job.run(registrar.pipeline)["verdict"] == "plausible"


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "affine.tfm", "warped.nii.gz"])
def test_a_file_of_the_users_is_refused_before_any_work(job, name):
    job.output_dir.mkdir()
    (job.output_dir / name).write_text('{"verdict": "mine"}')
    with pytest.raises(InputError, match=f"{name}: in the way"):
        job.run(pipeline=None)
    assert os.listdir(job.output_dir) == [name]


def test_a_users_file_with_the_name_of_another_output_stays(job, registrar, phantom):
    job.output_dir.mkdir()
    nibabel.save(nibabel.Nifti1Image(phantom.fixed.array, np.eye(4)), mine := job.output_dir / "uncertainty.nii.gz")
    for _ in range(2):
        job.run(registrar.pipeline)
        shutil.rmtree(job.output_dir / ".monai_ext")
    with pytest.raises(InputError, match=r"uncertainty\.nii\.gz: in the way"):
        replace(job, uncertainty=True).run(pipeline=None)
    np.testing.assert_array_equal(read_scan(mine).array, phantom.fixed.array)


def test_the_affine_part_is_written_and_starts_another_run(job, phantom, save, tmp_path):
    motion = rigid((0, 100, 30), (300, 0, 0))
    files = job.fixed, save("turned.nii.gz", moved(phantom.moving, motion))
    Displacement(matrix=rigid((0, 96, 33), (302, 3, 0))).save(tmp_path / "rough.mat")
    monai_ext.register(*files, tmp_path / "rigid", initial=tmp_path / "rough.mat", stop_after="rigid")
    affine, field = (Displacement.read(tmp_path / "rigid" / name) for name in ("affine.tfm", "displacement.nii.gz"))
    np.testing.assert_allclose(*(one.map_points(phantom.fixed_points) for one in (affine, field)), atol=1e-3)
    for start, name in (("rigid/affine.tfm", "deformed"), ("deformed/displacement.nii.gz", "again")):
        monai_ext.register(*files, tmp_path / name, initial=tmp_path / start)
        assert mean_error(Displacement.read(tmp_path / name / "displacement.nii.gz"), phantom, motion) < 0.5
    with pytest.raises(InputError, match=r"affine\.tfm: it takes .* outside"):
        monai_ext.register(*files[::-1], tmp_path / "reversed", initial=tmp_path / "rigid/affine.tfm")
