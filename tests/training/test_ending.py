"""How every training ends: the comparison, and what the new bundle says about itself."""

import json
from dataclasses import replace

import monai.bundle
import pytest

import monai_ext
from monai_ext.io.bundles import copy_bundle
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.tables import read_table
from monai_ext.results.comparison import UNREGISTERED, Comparison
from monai_ext.training.comparison import score_bundles, validation_pairs, were_trained_on
from monai_ext.training.stage import Machine
from tests.helpers import DATA, ROOT, TINY, bundle_run, configs, needs_data


def compared(flattered=(), measure="dice", folded=0.0, **values):
    scores = {
        bundle: [
            {} if value is None else {measure: value, "folded_percent": folded * (bundle == "new")} for value in own
        ]
        for bundle, own in values.items()
    }
    return Comparison(scores, "new", flattered)


@pytest.mark.parametrize(
    ("comparison", "choice", "words"),
    [
        (compared(general=[0.8] * 6, new=[0.85] * 6), "new", "Use new: it does better than general"),
        (compared(unregistered=[0.299], general=[0.84], new=[0.802]), "general", "new does no better"),
        (compared(general=[0.7], start=[0.9], new=[0.8]), "start", "0.800 with new and 0.900 with start"),
        (compared(general=[0.8] * 6, new=[0.802] * 6), "general", "not clearly better"),
        (compared(general=[0.8, 0.8, 0.5], new=[0.79, 0.79, 0.9]), "general", "leads on 1 of 3"),
        (compared(folded=1.0, general=[0.8], new=[0.9]), "general", "folding"),
        (compared(measure="tre_mm", general=[2.0], new=[1.0]), "new", "landmark error"),
        (compared(measure="lncc", general=[0.5], new=[0.6]), "new", "weak evidence"),
        (compared(["new"], general=[0.8], new=[0.9]), None, "also trained on, which flatters new"),
        (compared(["new"], general=[0.9], new=[0.8]), "general", "also trained on"),
        (compared(general=[0.8, 0.2], start=[0.9, None], new=[0.8, 0.6]), "general", "With start, 1 of these pairs"),
        (compared(general=[0.8, 0.2], new=[0.9, None]), "general", "new could not be scored"),
        (compared(general=[None], new=[None]), None, "nothing to compare"),
    ],
)
def test_the_advice_follows_the_scores(comparison, choice, words):
    assert comparison.choice() == choice and words in " ".join(comparison.advice())
    assert len(comparison.table()) == 2 + len(comparison.scores)


def test_the_pairs_are_bounded_spread_over_the_scans_and_labeled_if_any_are():
    scans = [{"image": str(number), "label": number < 6 and "x"} for number in range(9)]
    pairs = validation_pairs(scans, 3)
    assert sorted(scan["image"] for pair in pairs for scan in pair) == list("012345")
    assert were_trained_on(pairs, scans[:1]) and not were_trained_on(pairs, scans[6:])
    assert were_trained_on([({"image": "a", "patient": "p"}, {"image": "b"})], [{"image": "c", "patient": "p"}])


def test_a_bundle_that_refuses_the_scans_is_left_out(phantom, save, tmp_path, capsys):
    scan = {"image": save("a.nii", replace(phantom.fixed, array=phantom.fixed.array + 5000.0))}
    scores = score_bundles({"ct": ROOT / "bundles/abdomen_ct", "gone": tmp_path}, [(scan, scan)], Machine("cpu"))
    assert scores == {UNREGISTERED: [{}], "ct": [{}], "gone": [{}]} and "Hounsfield" in capsys.readouterr().err


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    """From a copy whose configs name the user's files, fine-tuned from a bundle with terms of its own."""
    folder = tmp_path_factory.mktemp("ending")
    first = TINY["abdomen_mr"] | {"compared_pairs": 0, "data_terms": "Ward 7's scans; internal use, 100%."}
    monai_ext.train("abdomen_mr", cohort, folder / "first", bundle_name="ward", **first)
    copy_bundle(folder / "first", folder / "copy")
    for name in ("train", "evaluate"):
        file = folder / f"copy/configs/{name}.json"
        write_json(file, read_json(file) | {"dataset_dir": str(cohort), "bundle_root": str(folder / "copy")})
    recipe = read_json(folder / "copy/configs/train.json")
    recipe["split"]["dataset_dir"] = str(cohort)
    write_json(folder / "copy/configs/train.json", recipe)
    write_json(folder / "copy/configs/list.json", {"scans": ["images/s3.nii.gz"]})
    settings = {"finetune": True, "validation_share": 0, "compared_pairs": 1, "authors": ("Radiology", "Physics")}
    return monai_ext.train(folder / "copy", cohort, folder / "second", **settings)


def test_a_run_is_scored_beside_its_start_and_general_and_says_what_it_has_seen(run):
    rows = read_table(run / "training/comparison.csv", lambda titles: "bundle" in titles)
    metadata, card = read_json(run / "configs/metadata.json"), (run / "docs/README.md").read_text()
    means = metadata["comparison"]["means"]
    assert list(means) == [UNREGISTERED, "general", "the starting bundle (ward)", "the new bundle"]
    assert [float(row["dice"]) for row in rows] == [scores["dice"] for scores in means.values()]
    assert metadata["eval_metrics"] == means["the new bundle"] and f"{means['general']['dice']:.3f}" in card
    assert metadata["comparison"]["use"] != "the new bundle" and "also trained on" in " ".join(card.split())


def test_a_run_has_its_own_name_data_and_terms(run):
    metadata, terms = read_json(run / "configs/metadata.json"), (run / "docs/data_license.txt").read_text()
    assert (metadata["name"], metadata["authors"]) == ("second", "Radiology, Physics")
    assert metadata["data_summary"]["label_ids"] == [7, 20, 300, 301]
    assert metadata["data_summary"]["training_scans"] == 5 and "abdom" not in json.dumps(metadata)
    assert "not stated" in terms and "Ward 7's scans; internal use, 100%." in terms and "CHAOS" not in terms


def test_what_is_passed_on_names_no_scan_and_no_folder(run, cohort, tmp_path):
    copy_bundle(run, tmp_path / "copy")
    contents = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(str(word).encode() in contents for word in (cohort, run.parent, ".nii"))


@needs_data
def test_the_metadata_fits_monais_schema(run):
    schema = next(DATA.glob("schema/*.json"))
    assert monai.bundle.verify_metadata(configs(run, "metadata")[0], filepath=str(schema)) is None


def test_evaluation_shows_general_beside_a_trained_bundle(run, cohort, tmp_path, capsys):
    options = {"dataset_dir": str(cohort), "output_dir": str(tmp_path), "max_pairs": 1, "refine": False}
    bundle_run("evaluation", config_file=configs(run, "evaluate"), **options)
    summary, printed = read_json(tmp_path / "summary.json"), capsys.readouterr().out
    own, general = (summary[name]["mean"] for name in ("dice", "dice_general"))
    assert summary["dice"]["against_general"]["difference"] == pytest.approx(own - general)
    assert f"{own:.3f} with this bundle and {general:.3f} with general" in printed
