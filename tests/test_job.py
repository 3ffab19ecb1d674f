import json
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from monai_ext import InputError
from monai_ext.job import RegistrationJob
from monai_ext.weights import read_checkpoint, write_checkpoint
from tests.helpers import moved, rigid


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
    assert {path.name for path in job.output_dir.iterdir()} == names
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
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    job.output_dir.mkdir()
    (job.output_dir / "displacement.nii.gz").write_text("earlier")
    monkeypatch.setattr("monai_ext.job.write_image", full_disk)
    with pytest.raises(InputError, match="No space left"):
        job.run(registrar.pipeline)
    assert [path.read_text() for path in job.output_dir.iterdir()] == ["earlier"]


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
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    write_checkpoint(tmp_path / "checkpoint.pt", "earlier")
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write there"):
            job.run(registrar.pipeline)
        with pytest.raises(InputError, match="cannot write there"):
            write_checkpoint(tmp_path / "checkpoint.pt", np.zeros(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not job.output_dir.exists() and read_checkpoint(tmp_path / "checkpoint.pt") == "earlier"
    assert job.run(registrar.pipeline)["verdict"] == "plausible"
