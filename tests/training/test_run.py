import json
import shutil
import subprocess
import sys
import time

import monai.bundle
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_ext import Displacement, InputError, Registrar
from monai_ext.data.phantom import make_phantom
from monai_ext.evaluation import EvaluationJob
from monai_ext.fields import warp
from monai_ext.inferers import prepare_volume
from monai_ext.io import read_scan
from monai_ext.io.nifti import write_image
from monai_ext.training import RegistrationObjective
from monai_ext.training.processes import training_device
from tests.helpers import ROOT, TINY, as_options, configs, cropped, snapshot, train


@pytest.fixture(scope="module")
def finished(cohort, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "abdomen_mr"
    train("abdomen_mr", cohort, run, max_epochs=3)
    return run


@pytest.mark.parametrize("bundle", TINY)
def test_a_run_is_a_bundle_with_its_own_weights_and_overrides(bundle, cohort, tmp_path):
    before = snapshot(ROOT / "bundles") | snapshot(cohort)
    weights = train(bundle, cohort, tmp_path / bundle, **{"pre_alignment#bonus": 0.123})
    assert snapshot(ROOT / "bundles") | snapshot(cohort) == before

    moved = (tmp_path / bundle).rename(tmp_path / "elsewhere")
    registrar = Registrar(moved, "cpu")
    torch.testing.assert_close(registrar.pipeline.network.state_dict(), weights)
    assert registrar.pipeline.pre_alignment.bonus == 0.123
    assert str(cohort) not in "".join(path.read_text() for path in moved.glob("configs/*"))

    images = [str(cohort / f"images/s{number}.nii.gz") for number in (0, 1)]
    options = {"fixed": images[0], "moving": images[1], "output_dir": str(tmp_path / "out"), "device": "cpu"}
    monai.bundle.run("inference", config_file=configs(moved, "inference"), **options)
    registrar(*images).save_displacement(tmp_path / "api.nii.gz")
    fields = (Displacement.read(tmp_path / name).field for name in ("api.nii.gz", "out/displacement.nii.gz"))
    torch.testing.assert_close(*fields)


def test_the_best_epoch_is_kept_and_the_curves_are_logged(finished):
    stored = torch.load(finished / "training/registration/checkpoint.pt")
    assert [row["epoch"] for row in stored["history"]] == [1, 2, 3]
    best = {name.removeprefix("network."): value for name, value in stored["best"].items()}
    torch.testing.assert_close(torch.load(finished / "models/model.pt"), best)
    for stage in ("anatomy", "registration"):
        tags = EventAccumulator(str(finished / "training" / stage)).Reload().Tags()
        assert {"loss", "score"} <= set(tags["scalars"]) and "coronal" in tags["images"]


def test_a_killed_run_resumes_to_the_same_weights(finished, cohort, tmp_path):
    run, settings = tmp_path / "run", TINY["abdomen_mr"] | {"max_epochs": 3}
    options = as_options({"config_file": configs("abdomen_mr", "train")[0], "dataset_dir": cohort, "output_dir": run})
    command = [sys.executable, "-m", "monai.bundle", "run", "training", *options, *as_options(settings)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (run / "training/registration/checkpoint.pt").exists():
            time.sleep(0.005)
        process.kill()
    with pytest.raises(InputError, match="has not finished"):
        Registrar(run)
    with pytest.raises(InputError, match="unfinished run with other values of seed"):
        train("abdomen_mr", cohort, run, max_epochs=3, seed=1)
    anatomy = (run / "training/anatomy/checkpoint.pt").stat().st_mtime_ns
    torch.testing.assert_close(train("abdomen_mr", cohort, run, max_epochs=3), torch.load(finished / "models/model.pt"))
    assert (run / "training/anatomy/checkpoint.pt").stat().st_mtime_ns == anatomy


def test_workers_do_not_change_the_result(finished, cohort, tmp_path):
    weights = train("abdomen_mr", cohort, tmp_path / "run", max_epochs=3, num_workers=1)
    torch.testing.assert_close(weights, torch.load(finished / "models/model.pt"), atol=0.05, rtol=0.05)


@pytest.mark.parametrize("stage", ["anatomy", "dictionary", "registration"])
def test_the_prostate_stages_resume_from_any_of_them(stage, cohort, tmp_path):
    run = tmp_path / "run"
    weights = train("prostate_mr", cohort, run)
    stages = ["anatomy", "dictionary", "registration"]
    for name in ["models", *(f"training/{later}" for later in stages[stages.index(stage) + 1 :])]:
        shutil.rmtree(run / name)
    torch.testing.assert_close(train("prostate_mr", cohort, run), weights)


def test_a_second_run_does_not_overwrite_the_first(finished, cohort, tmp_path):
    (tmp_path / "thesis.txt").touch()
    for folder, message in ((finished, "holds a finished run"), (tmp_path, "is not empty")):
        before = snapshot(folder)
        with pytest.raises(InputError, match=message):
            train("abdomen_mr", cohort, folder)
        assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_epoch": 3}, "--max_epoch: no such setting in these configs; did you mean max_epochs"),
        ({"train#trainer#max_epoch": 3}, "--train#trainer#max_epoch: no such setting"),
        ({"feature_type": "mind"}, "--feature_type: no such setting"),
        ({"train#handler": []}, "--train#handler: no such setting"),
        ({"loss_weights#dise": 1}, "dise"),
        ({"point_type": "predict"}, "--point_type must be one of grid, foerstner, predicted"),
        ({"max_epochs": 0}, "max_epochs must be a whole number above 0"),
        ({"device": "nonesuch"}, "device nonesuch"),
        ({"finetune": True}, "do not fit the configured network"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(overrides, message, cohort, tmp_path):
    with pytest.raises(InputError, match=message):
        train("abdomen_mr", cohort, tmp_path / "run", **overrides)
    assert not (tmp_path / "run").exists()


def test_a_label_that_does_not_match_its_image_is_refused(cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    labels = cropped(read_scan(data / "labels/s2.nii.gz"), (0, 0, 0), (26, 22, 15))
    write_image(data / "labels/s2.nii.gz", labels.array, labels.grid)
    with pytest.raises(InputError, match=r"labels/s2.nii.gz: this label map.* does not cover"):
        train("abdomen_mr", data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("bundle", ["abdomen_mr", "prostate_mr"])
@pytest.mark.parametrize("labeled", [0, 1])
def test_labels_are_optional(bundle, labeled, cohort, tmp_path):
    data = shutil.copytree(cohort, tmp_path / "data")
    for path in sorted(data.glob("labels/*"))[labeled:]:
        path.unlink()
    weights = train(bundle, data, tmp_path / "run")
    assert (tmp_path / "run/training/anatomy").exists() == bool(labeled)
    assert weights["anatomy.encoder.levels.0.1.num_batches_tracked"] > 0
    assert Registrar(tmp_path / "run", "cpu")(*sorted(data.glob("images/*"))[:2]).field.isfinite().all()


def test_fine_tuning_starts_from_the_shipped_weights_and_keeps_their_terms(cohort, tmp_path):
    weights = train("abdomen_mr", cohort, tmp_path / "run", finetune=True, **{"anatomy#channels": [16, 32, 64, 128]})
    name = "anatomy.encoder.levels.2.0.weight"
    shipped = torch.load(ROOT / "bundles/abdomen_mr/models/model.pt")[name]
    assert 0 < (weights[name] - shipped).norm() < 0.1 * shipped.norm()
    assert "non-commercial" in (tmp_path / "run/docs/data_license.txt").read_text()


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(cohort, tmp_path, monkeypatch):
    forward, steps = RegistrationObjective.forward, []

    def failing(self, batch):
        steps.append(self.training)
        results = forward(self, batch)
        return results | {"loss": results["loss"] * (np.nan if sum(steps) > 3 else 1)}

    monkeypatch.setattr(RegistrationObjective, "forward", failing)
    with pytest.raises(InputError, match="loss is not finite in stage registration, epoch 2"):
        train("abdomen_mr", cohort, tmp_path / "run", max_epochs=3)
    stored = torch.load(tmp_path / "run/training/registration/checkpoint.pt")
    assert len(stored["history"]) == 1 and all(value.isfinite().all() for value in stored["network"].values())
    assert not (tmp_path / "run/models").exists()


@pytest.mark.slow
def test_training_learns_the_organs(cohort, tmp_path):
    settings = {
        "max_epochs": 1,
        "steps_per_epoch": 250,
        "patch_shape": [24, 24, 24],
        "anatomy#channels": [16, 16, 16, 16],
        "registration_epochs": 1,
    }
    train("abdomen_mr", cohort, tmp_path / "run", **settings, **{"train#trainer#steps_per_epoch": 1})
    assert torch.load(tmp_path / "run/training/anatomy/checkpoint.pt")["history"][-1]["score"] > 0.3


@pytest.mark.parametrize("bundle", ["abdomen_mr", "prostate_mr"])
@pytest.mark.slow
def test_the_paper_overlay_trains_and_registers_without_refinement(bundle, cohort, tmp_path):
    small = {"point_spacing": 6, "search_radius": 2} if bundle == "abdomen_mr" else {}
    settings = {key: value for key, value in TINY[bundle].items() if "#" not in key} | small
    files = configs(bundle, "train", "paper")
    monai.bundle.run("training", config_file=files, dataset_dir=str(cohort), output_dir=str(tmp_path), **settings)
    registrar = Registrar(tmp_path, "cpu")
    assert registrar.pipeline.refinement is None
    assert registrar(*sorted(cohort.glob("images/*"))[:2]).field.isfinite().all()


@pytest.mark.slow
def test_two_processes_train_one_bundle(python, cohort, tmp_path):
    files = configs("prostate_mr", "train", "multi_gpu_train")
    options = as_options({"config_file": files, "dataset_dir": cohort, "output_dir": "run", **TINY["prostate_mr"]})
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"
    result = python(*launcher, "-m", "monai.bundle", "run", "training", *options)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("The trained bundle is") == 1
    together, alone = (
        Registrar(tmp_path / "run").pipeline.network.state_dict(),
        train("prostate_mr", cohort, tmp_path / "one"),
    )
    assert not torch.equal(together["network.head.weight"].cpu(), alone["network.head.weight"])
    assert "join_processes" not in (tmp_path / "run/configs/train.json").read_text()


@pytest.mark.parametrize("files", [("evaluate",), ("train", "evaluate")])
def test_evaluation_scores_each_pair_and_sums_up(files, finished, cohort, tmp_path):
    options = {"dataset_dir": str(cohort), "output_dir": str(tmp_path), "max_pairs": 3, "refine": False}
    monai.bundle.run("evaluation", config_file=configs(finished, *files), **options, **{"job#with_general": False})
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["pairs"] == 3 and len((tmp_path / "pairs.csv").read_text().splitlines()) == 4
    organs = [summary[f"dice_label_{label}"]["mean"] for label in (7, 20, 300, 301)]
    assert summary["dice"]["mean"] == pytest.approx(np.mean(organs))
    assert 0 < summary["dice"]["against_before"]["wilcoxon_p"] <= 1 and summary["hessian_norm"]["mean"] > 0
    assert (tmp_path / "driving_points.png").is_file()


@pytest.mark.parametrize("given", ["", "pairs.csv"])
def test_evaluation_never_overwrites_its_table_of_pairs(given, cohort, tmp_path):
    table = f"fixed,moving\n{cohort}/images/s0.nii.gz,{cohort}/images/s1.nii.gz\n"
    (tmp_path / "pairs.csv").write_text(table)
    with pytest.raises(InputError, match="would be overwritten"):
        EvaluationJob(tmp_path / given, tmp_path).run(pipeline=None)
    assert (tmp_path / "pairs.csv").read_text() == table


def test_a_folder_with_a_training_folder_of_the_users_is_not_a_run(cohort, tmp_path):
    for name in ("training/settings.json", "configs/train.json", "LICENSE"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        train("abdomen_mr", cohort, tmp_path)
    assert snapshot(tmp_path) == before


def test_a_file_put_into_an_unfinished_run_is_not_overwritten(finished, cohort, tmp_path):
    shutil.copytree(finished / "training", tmp_path / "training")
    (tmp_path / "LICENSE").write_text("mine")
    with pytest.raises(InputError, match="LICENSE: in the way"):
        train("abdomen_mr", cohort, tmp_path, max_epochs=3)


def test_evaluation_keeps_a_summary_of_the_users(cohort, tmp_path):
    (tmp_path / "summary.json").write_text('{"pairs": 3}')
    with pytest.raises(InputError, match=r"summary\.json: in the way"):
        EvaluationJob(cohort, tmp_path).run(pipeline=None)


def test_each_process_takes_its_own_gpu_whichever_is_asked_for(monkeypatch):
    monkeypatch.setattr("monai_ext.fields.device.choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert training_device("cuda:0") == torch.device("cuda:1")


def test_the_registration_stage_improves_pairs_that_it_has_not_seen(cohort, tmp_path):
    settings = {
        "steps_per_epoch": 1,
        "train#trainer#steps_per_epoch": 130,
        "batch_size": 6,  # In a batch of two, batch norm takes out much of the shift that is to be found.
        "learning_rate": 0.01,
        "output_scale": 0.5,
        "force_input": True,
        "simulated_share": 1.0,
        "organ_input": False,
    }
    train("prostate_mr", cohort, tmp_path, **settings, **{"train#samples#motion#shift": 3.0})
    network, errors = Registrar(tmp_path, "cpu").pipeline.network, []
    torch.manual_seed(5)
    for seed in range(10, 22):
        image = prepare_volume(make_phantom((20, 20, 20), 4.0, seed).moving).image
        shift = torch.randn(1, 3, 1, 1, 1).mul(0.6).expand(-1, -1, *image.shape[2:])
        error = network(torch.cat([warp(image, shift), image], dim=1)) - shift
        errors.append([one[..., 5:-5, 5:-5, 5:-5].norm(dim=1).mean().item() for one in (shift, error)])
    before, after = np.mean(errors, axis=0)
    assert after < 0.6 * before
