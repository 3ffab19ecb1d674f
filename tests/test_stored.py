"""What release 0.2.0 wrote. These folders are never regenerated: a change that breaks them needs a migration."""

import json
import shutil

import pytest
import torch

import monai_ext
from monai_ext.io.json_files import read_json
from monai_ext.registrar import Registrar
from tests.helpers import ROOT, TINY, bundle_run, configs, snapshot, train, visible

STORED = ROOT / "tests/stored"


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / "stored", copy_function=shutil.copyfile)


@pytest.fixture
def table(cohort, tmp_path):
    (tmp_path / "t.csv").write_text(f"name,fixed,moving\none,{cohort}/images/s0.nii.gz,{cohort}/images/s1.nii.gz")
    return tmp_path / "t.csv"


@pytest.mark.parametrize("emptied", [False, True])
def test_a_cohort_survives_a_failed_rerun_and_is_replaced_by_a_good_one(emptied, stored, table):
    out = stored("release_0.2/cohort_result")
    if emptied:
        (out / "one/record.json").write_text("")
    before = snapshot(out / "one")
    [row] = monai_ext.register_cohort(table, out, steer="labels")
    assert (row["verdict"], row["settings"]) == ("failed", "not recorded") and snapshot(out / "one") == before
    monai_ext.register_cohort(table, out)
    assert visible(out / "one") == {"displacement.nii.gz", "affine.tfm", "warped.nii.gz", "report.html", "metrics.json"}


def test_an_evaluation_is_replaced(stored, table):
    out = stored("release_0.2/evaluation_result")
    assert monai_ext.evaluate("general", table, out) == read_json(out / "summary.json")


@pytest.mark.parametrize("bundle", ["prostate_mr", STORED / "bundles/format1_run"], ids=["shipped", "stored"])
def test_an_unfinished_run_goes_on_where_it_was(bundle, stored, cohort):
    run = stored("release_0.2/unfinished_run")
    settings = run / "training/settings.json"
    settings.write_text(settings.read_text().replace("COHORT", str(cohort)))
    first = torch.load(run / "training/registration/checkpoint.pt")["history"]
    train(bundle, cohort, run, **TINY["prostate_mr"] | {"max_epochs": 2})
    history = torch.load(run / "training/registration/checkpoint.pt")["history"]
    assert len(history) == 2 and history[:1] == first and Registrar(run).pipeline.focus.shape == (16, 16, 16)


def test_a_trained_bundle_runs_its_own_configs_through_monai(table, cohort, tmp_path):
    bundle, (fixed, moving) = STORED / "bundles/format1_run", sorted(map(str, cohort.glob("images/*")))[:2]
    out = {"output_dir": str(tmp_path / "out")}
    bundle_run("inference", config_file=configs(bundle, "inference"), fixed=fixed, moving=moving, **out)
    bundle_run("evaluation", config_file=configs(bundle, "evaluate"), dataset_dir=str(table), **out)
    nmi = read_json(tmp_path / "out/metrics.json")["similarity"]["after"]["nmi"]
    assert read_json(tmp_path / "out/summary.json")["nmi"]["mean"] == pytest.approx(nmi)
    settings = {"dataset_dir": str(cohort), "output_dir": str(tmp_path / "run"), "finetune": True, "max_epochs": 1}
    bundle_run("training", config_file=configs(bundle, "train"), compared_pairs=0, **settings)
    assert (tmp_path / "run/models/model.pt").is_file()


def test_an_unfinished_run_keeps_its_settings_when_the_bundle_has_changed(stored, cohort, tmp_path):
    run, bundle = (
        stored("release_0.2/unfinished_run"),
        shutil.copytree(ROOT / "bundles/prostate_mr", tmp_path / "newer"),
    )
    settings, file = run / "training/settings.json", bundle / "configs/train.json"
    settings.write_text(settings.read_text().replace("COHORT", str(cohort)))
    file.write_text(json.dumps(read_json(file) | {"vanilla_codes": 32, "force_input": False}))
    with pytest.raises(monai_ext.InputError, match=r"other values of .*max_epochs"):
        train(bundle, cohort, run, **TINY["prostate_mr"] | {"max_epochs": 3})
    assert len(train(bundle, cohort, run, **TINY["prostate_mr"] | {"max_epochs": 2})["network.vanilla.codes"]) == 256
    assert Registrar(run).pipeline.network.force_input
