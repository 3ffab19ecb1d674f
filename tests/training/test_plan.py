"""Training `general`, which takes its settings from the data."""

import runpy
import shutil
import sys

import monai.bundle
import numpy as np
import pytest
import torch

import monai_ext
from monai_ext import InputError, Registrar
from monai_ext.data.pairing import natural_pairs
from monai_ext.geometry import Grid
from monai_ext.io.json_files import read_json
from monai_ext.io.nifti import write_image
from monai_ext.monai_label import install
from monai_ext.networks import SliceUNet
from monai_ext.training import Plan, RegistrationObjective, SliceAugmentation, SubjectSplit
from tests.helpers import as_options, configs, random_grid

BRIEF = {
    "max_epochs": 1,
    "steps_per_epoch": 1,
    "num_workers": 0,
    "device": "cpu",
    "pair_shape": [18, 18, 18],
    "compared_pairs": 0,
    "train#samples#pre_alignment": None,
    "train#samples#scored_pairs": 1,
}


def visits(folder, spacing=(2.0, 2.0, 2.0), values=(0, 300), labeled=8, order=(0, 1, 2)):
    """Four patients with two scans of a ball each; `order` permutes the axes in the files."""
    rng, rows, shape = np.random.default_rng(0), ["image,label,patient"], np.round(np.divide(60, spacing)).astype(int)
    distance = np.linalg.norm((np.indices(shape).T - shape / 2) * spacing, axis=-1).T
    for number in range(8):
        inside = distance < 18 + number / 2
        grid = Grid(tuple(shape[list(order)]), np.diag([*spacing, 1])[:, [*order, 3]])
        image = np.where(inside, values[1], values[0]) + rng.uniform(0, 30, shape)
        write_image(folder / f"{number}.nii", image.astype("f4").transpose(order), grid)
        write_image(
            folder / f"{number}_seg.nii", (inside * (5 + 4 * (distance < 9))).astype("u1").transpose(order), grid
        )
        rows.append(f"{number}.nii,{f'{number}_seg.nii' if number < labeled else ''},Doe{number // 2}")
    (folder / "scans.csv").write_text("\n".join(rows))
    return folder / "scans.csv"


@pytest.mark.parametrize(("spacing", "order", "axis"), [((2, 2, 4), (0, 1, 2), None), ((10, 2, 2), (1, 2, 0), 0)])
def test_only_thick_slices_are_read_one_by_one_whichever_way_they_are_stored(spacing, order, axis, tmp_path):
    plan = Plan(SubjectSplit(visits(tmp_path, spacing, order=order)))
    assert (plan.spacing(), plan.classes(), plan.slice_axis(2.0)) == (2.0, 3, axis)
    assert plan.patch_shape(2.0, axis) == ([32, 32, 32] if axis is None else [1, 48, 48])
    assert plan.slice_axis(5.0) is None


def test_large_scans_get_coarser_voxels_and_patches_that_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_ext.training.plan._SCAN_VOXELS", 1000)
    plan = Plan(SubjectSplit(visits(tmp_path)))
    assert plan.spacing() == 6.0 and 80_000 < np.prod(plan.patch_shape(0.2, None)) < 140_000


@pytest.mark.parametrize(("values", "window"), [((-1000, 40), [-140, 260]), ((0, 300), None), ((-20, 300), None)])
def test_only_ct_gets_a_window(values, window, tmp_path):
    assert Plan(SubjectSplit(visits(tmp_path, values=values))).window() == (window and pytest.approx(window, abs=10))


def test_pairs_are_found_to_be_visits_or_subjects_and_can_be_overridden(cohort, tmp_path):
    table = visits(tmp_path)
    splits = SubjectSplit(table), SubjectSplit(cohort), SubjectSplit(table, pairs="subjects")
    assert [Plan(split).survey.pairs for split in splits] == ["visits", "subjects", "subjects"]
    for scans in (splits[2].training, splits[2].validation):
        assert all(scans[a]["patient"] != scans[b]["patient"] for a, b in natural_pairs(scans))
    assert not {scan["patient"] for scan in splits[2].training} & {scan["patient"] for scan in splits[2].validation}
    with pytest.raises(InputError, match="no visits to pair"):
        SubjectSplit(cohort, pairs="visits")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return visits(tmp_path_factory.mktemp("thick"), (2.0, 2.0, 10.0), labeled=3)


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return monai_ext.train("general", table, tmp_path_factory.mktemp("runs") / "balls", **BRIEF)


def test_the_new_bundle_holds_the_choices_and_not_the_plan(run, table):
    assert "@plan" not in "".join(path.read_text() for path in run.glob("configs/*"))
    pipeline = Registrar(run, "cpu", fast=True, max_voxels=8000).pipeline
    assert isinstance(pipeline.network.anatomy, SliceUNet) and pipeline.organs.spacing == 2.0
    torch.testing.assert_close(pipeline.network.state_dict(), torch.load(run / "models/model.pt"))
    result = pipeline(table.parent / "0.nii", table.parent / "1.nii", initial=np.eye(4))
    assert result.field.isfinite().all() and result.volumes[0].organs.image.shape[1] == 2


def test_the_command_prints_its_choices_and_keeps_text_as_typed(table, tmp_path, capsys, monkeypatch):
    options = {"config_file": configs("general", "train"), "dataset_dir": table, "output_dir": tmp_path, "spacing": 4.0}
    options |= BRIEF | {"bundle_name": "1.10", "data-terms": "IRB #7"}
    monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", "training", *as_options(options)])
    runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
    assert read_json(tmp_path / "configs/metadata.json")["name"] == "1.10"
    assert "IRB #7" in (tmp_path / "docs/data_license.txt").read_text()
    printed = capsys.readouterr().out
    for words in (
        "visits of one subject",
        "ids 5, 9",
        "--spacing 4.0 (as given)",
        "--slice_axis None\n",
        "--classes 3",
    ):
        assert words in printed
    assert read_json(tmp_path / "configs/train.json")["patch_shape"] == [24, 24, 24]


def test_without_labels_only_the_search_learns_and_a_stopped_run_resumes(tmp_path, monkeypatch):
    table, forward, calls = visits(tmp_path, (4.0, 4.0, 4.0), labeled=0), RegistrationObjective.forward, []

    def interrupted(self, batch):
        calls.append(self.training)
        if calls.count(True) == 2 and self.training:
            raise KeyboardInterrupt
        return forward(self, batch)

    monkeypatch.setattr(RegistrationObjective, "forward", interrupted)
    settings = BRIEF | {"max_epochs": 2, "registration_epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        monai_ext.train("general", table, tmp_path / "run", **settings)
    with pytest.raises(InputError, match=r"other values of .*spacing"):
        monai_ext.train("general", table, tmp_path / "run", **settings, spacing=5.0)
    network = Registrar(monai_ext.train("general", table, tmp_path / "run", **settings)).pipeline.network
    assert calls.count(True) == 3 and network.anatomy is None
    assert all(gains.abs().max() > 0 for gains in network.parameters()) and list(network.parameters())


def test_fine_tuning_keeps_the_settings_that_the_weights_need(run, cohort, tmp_path):
    again = monai_ext.train("general", cohort, tmp_path / "again", finetune=run, **BRIEF)
    config = read_json(again / "configs/inference.json")
    assert (config["classes"], config["spacing"], config["slice_axis"]) == (3, 2.0, 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"finetune": True}, "only from a bundle that they have trained"),
        ({"finetune": "abdomen_mr"}, "use its own"),
        ({"spacing": [1, 1, 3]}, "--spacing must be one length"),
        ({"slice_axis": 3}, "--slice_axis must be"),
        ({"classes": 1}, "--classes counts the background"),
        ({"pairs": "visit"}, "--pairs must be"),
        ({"compared_pairs": -1}, "--compared_pairs must be"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(overrides, message, table, tmp_path):
    with pytest.raises(InputError, match=message):
        monai_ext.train("general", table, tmp_path / "run", **BRIEF | overrides)
    assert not (tmp_path / "run").exists()


def test_monai_checks_the_config_without_data():
    workflow = monai.bundle.create_workflow(config_file=configs("general", "train")[0], workflow_type="train")
    assert workflow.check_properties() == []


def test_monai_label_offers_training_only_once_the_network_is_chosen(run, table, tmp_path):
    (tmp_path / "main.py").touch()
    atlas = [str(shutil.copy(table.parent / name, tmp_path)) for name in ("0.nii", "0_seg.nii")]
    models = [install(bundle, tmp_path, *atlas) for bundle in ("general", str(run))]
    assert [(model / "configs/train.json").exists() for model in models] == [False, True]


@pytest.mark.parametrize("axis", range(3))
def test_slices_do_not_mix(axis):
    network, image = SliceUNet(3, axis, (4, 4, 4)).eval(), torch.rand(2, 1, 7, 9, 11)
    whole = network(image)
    assert whole.shape == (2, 3, 7, 9, 11)
    torch.testing.assert_close(network(image[1:].narrow(2 + axis, 4, 1)), whole[1:].narrow(2 + axis, 4, 1))

    grid = random_grid(np.random.default_rng(axis), (7, 9, 11))
    moved = SliceAugmentation(degrees=30, axis=axis).place(grid, np.random.default_rng(0)).index_map(grid)
    np.testing.assert_allclose(moved[axis], np.eye(4)[axis], atol=1e-9)
    assert not np.allclose(moved, np.eye(4), atol=0.01)
