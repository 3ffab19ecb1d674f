import csv
import json
from pathlib import Path

import pytest

from monai_ext import InputError
from monai_ext.data.listing import list_scans
from monai_ext.data.pairing import natural_pairs
from monai_ext.io.tables import write_table
from monai_ext.training import SubjectSplit


@pytest.fixture
def files(tmp_path):
    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def summary(entries):
    return [(Path(one["image"]).name, Path(one.get("label", "")).name, one.get("patient")) for one in entries]


def test_images_with_some_labels_in_other_formats(files):
    folder = files("images/a.nii.gz", "images/B.NRRD", "images/._a.nii.gz", "images/notes.txt", "labels/a_seg.mha")
    assert summary(list_scans(folder)) == [("B.NRRD", "", None), ("a.nii.gz", "a_seg.mha", None)]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("images/{}/{}.nii", "labels/{}/{}.nii"),
        ("{}/images/{}.nii", "{}/labels/{}.nii"),
        ("{}/{}.nii", "{}/{}_label.nii"),
    ],
)
def test_a_folder_for_each_patient_pairs_the_visits(files, image, label):
    folder = files(*(form.format(patient, visit) for form in (image, label) for patient in "pq" for visit in "12"))
    entries = list_scans(folder)
    assert [one["patient"] for one in entries] == list("ppqq") and all(one["label"] for one in entries)
    assert sorted(natural_pairs(entries)) == [(0, 1), (1, 0), (2, 3), (3, 2)]


def test_decathlon_and_learn2reg_lists(files):
    folder = files("imagesTr/a.nii.gz", "imagesTr/b.nii.gz", "imagesTr/c.nii.gz", "labelsTr/a.nii.gz")
    listed = {
        "training": [{"image": "./imagesTr/a.nii.gz", "label": "./labelsTr/a.nii.gz"}, {"image": "imagesTr/b.nii.gz"}]
    }
    (folder / "dataset.json").write_text(json.dumps(listed))
    assert summary(list_scans(folder)) == [("a.nii.gz", "a.nii.gz", None), ("b.nii.gz", "", None)]
    listed["training_paired_images"] = [{"fixed": "./imagesTr/b.nii.gz", "moving": "./imagesTr/a.nii.gz"}]
    (folder / "dataset.json").write_text(json.dumps(listed))
    assert natural_pairs(list_scans(folder / "dataset.json")) == [(1, 0)]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_as_a_spreadsheet_saves_it(files, delimiter):
    folder = files("scans/ä 1.nii", "scans/2.nii", "l.nii")
    text = "My pairs,,\r\n,,\r\n Fixed Image ,MOVING,Moving Label\r\nscans/ä 1.nii,scans/2.nii,l.nii\r\n,,\r\n"
    (folder / "pairs.csv").write_bytes(text.replace(",", delimiter).encode("utf-8-sig"))
    entries = list_scans(folder / "pairs.csv")
    assert summary(entries) == [("ä 1.nii", "", None), ("2.nii", "l.nii", None)]
    assert natural_pairs(entries) == [(0, 1)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/notes.txt"], "no scans found"),
        (["images/a.nii", "labels/b.nii"], "b.nii: no image has its name"),
        (["images/a.nii", "images/a.nrrd"], "has the same name"),
    ],
)
def test_a_faulty_folder_is_refused(files, names, message):
    with pytest.raises(InputError, match=message):
        list_scans(files(*names))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", ["visits", "pairs"])
def test_no_patient_is_on_both_sides(files, form, seed):
    folder = files(*(f"{patient}{visit}.nii" for patient in "abcdef" for visit in "123"))
    rows = {
        "visits": ["patient,visit,image", *(f"{p},{v},{p}{v}.nii" for p in "abcdef" for v in "123")],
        "pairs": ["fixed,moving", *(f"{p}{v}.nii,{p}1.nii" for p in "abcdef" for v in "23")],
    }
    (folder / "list.csv").write_text("\n".join(rows[form]))
    split = SubjectSplit(folder / "list.csv", 0.3, seed)
    training, validation = ({Path(one["image"]).name[0] for one in side} for side in (split.training, split.validation))
    assert len(training) == 4 and len(validation) == 2 and not training & validation


@pytest.mark.parametrize("seed", range(4))
def test_an_atlas_that_is_in_every_pair_trains(files, seed):
    folder = files(*(f"{name}.nii" for name in "abcdef"))
    (folder / "list.csv").write_text("fixed,moving\n" + "".join(f"{name}.nii,a.nii\n" for name in "bcdef"))
    assert len(natural_pairs(SubjectSplit(folder / "list.csv", seed=seed).training)) == 3


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "out.csv", [{"name": "=1+1", "value": -2.0}, {"name": "a;=b", "other": "@x"}])
    text = (tmp_path / "out.csv").read_text("utf-8-sig")
    assert list(csv.reader(text.splitlines()))[1:] == [["'=1+1", "-2.0", ""], ["a;=b", "", "'@x"]]
    assert '"a;=b"' in text
