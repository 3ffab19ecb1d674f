import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import monai_ext
from monai_ext.apps.fusion import LabelFusion, WarpedAtlas
from monai_ext.apps.label_files import SharedNames
from monai_ext.apps.votes import Votes
from monai_ext.inferers import prepare_volume
from monai_ext.io import read_scan
from monai_ext.io.label_names import read_label_names
from monai_ext.io.nifti import write_image
from tests.apps.bodies import PHANTOM, results, table, write_subjects
from tests.helpers import rigid
from tests.io.segmentations import write_segmentation

IDS = np.array([0, 7, 20, 300, 301], np.int16)
TARGET, TRUTH = PHANTOM.fixed, IDS[PHANTOM.fixed_label.array]


def dice(found, truth=TRUTH):
    return 2 * np.count_nonzero((found == truth) & (truth > 0)) / (np.count_nonzero(found) + np.count_nonzero(truth))


@pytest.fixture(scope="module")
def labeled(tmp_path_factory):
    """One good atlas; a mirrored one, whose label 99 fills the body; and one whose file is cut short."""
    folder, scan = tmp_path_factory.mktemp("segment"), PHANTOM.moving
    good = [one.moved(rigid(shift=(30, 0, 9))) for one in (scan, replace(scan, array=IDS[PHANTOM.moving_label.array]))]
    mirrored = replace(scan, array=scan.array[::-1]), replace(scan, array=np.uint8(99) * (scan.array[::-1] > 100))
    write_subjects(folder / "atlases", good=good, mirrored=mirrored, short=good)
    (folder / "atlases/images/short.nii").write_bytes((folder / "atlases/images/good.nii").read_bytes()[:999])
    write_image(folder / "target.nii", TARGET.array, TARGET.grid)
    return folder, monai_ext.segment(folder / "target.nii", folder / "atlases", folder / "out", fast=True)


def test_labels_keep_their_ids_and_a_doubtful_atlas_has_no_vote(labeled):
    folder, rows = labeled
    labels, confidence = (read_scan(folder / f"out/{name}.nii.gz") for name in ("labels", "confidence"))
    assert labels.grid.matches(TARGET.grid) and set(np.unique(labels.array)) == set(IDS) and dice(labels.array) > 0.8
    assert confidence.array.min() >= 0 and confidence.array.max() <= 1
    assert confidence.array[labels.array != TRUTH].mean() < confidence.array[labels.array == TRUTH].mean() - 0.1
    assert [(row["verdict"], row["used"]) for row in rows] == [("plausible", 1), ("doubtful", 0), ("failed", 0)]
    assert "mirrored" in rows[1]["note"] and (folder / "out/atlases/mirrored/report.html").is_file()
    assert [row["note"] for row in table(folder / "out/atlases.csv")] == [row["note"] for row in rows]


def test_a_rerun_registers_nothing_and_can_keep_the_doubtful(labeled, command, capsys, tmp_path):
    folder, out = labeled[0], shutil.copytree(labeled[0] / "out", tmp_path / "out")
    words = "segment", folder / "target.nii", "--atlases", folder / "atlases", "--output_dir", out, "--fast"
    before, atlases = results(out), results(out / "atlases")
    with pytest.raises(SystemExit, match="1 of 3 atlases failed"):
        command(*words)
    assert results(out) == before and "Atlas mirrored is doubtful, and was left out" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        command(*words, "--keep_doubtful")
    assert results(out / "atlases") == atlases and 99 in read_scan(out / "labels.nii.gz").array
    (out / "labels.nii.gz").write_text("corrected by hand")
    with pytest.raises(SystemExit, match="in the way"):
        command(*words)
    assert (out / "labels.nii.gz").read_text() == "corrected by hand"


@pytest.mark.parametrize("same_contrast", [True, False])
def test_the_atlas_that_agrees_outvotes_two_that_do_not(same_contrast):
    def atlas(voxels):
        values = np.roll(TARGET.array if same_contrast else abs(TARGET.array - 1000), voxels, 0)
        labels = replace(TARGET, array=np.roll(TRUTH, voxels, 0))
        return WarpedAtlas(replace(TARGET, array=values), labels, same_contrast)

    labels, _ = LabelFusion()(prepare_volume(TARGET), map(atlas, (3, 0, 3)), TARGET.grid, 4.0)
    assert dice(labels) > 0.9 and dice(atlas(3).labels.array) < 0.5


def test_an_atlas_has_no_vote_where_it_was_not_scanned():
    short = replace(TARGET, array=TARGET.array.copy()), replace(TARGET, array=TRUTH.copy())
    short[0].array[..., 8:], short[1].array[..., 8:] = np.nan, 0
    atlases = [WarpedAtlas(*short, True)] * 3 + [WarpedAtlas(TARGET, replace(TARGET, array=TRUTH), True)]
    assert dice(LabelFusion()(prepare_volume(TARGET), atlases, TARGET.grid, 4.0)[0]) > 0.9
    _, confidence = LabelFusion()(prepare_volume(TARGET), atlases[:1], TARGET.grid, 4.0)
    assert not confidence[..., 10:].any() and confidence[..., :6].min() > 0.3


def test_votes_in_boxes_equal_those_on_the_whole_grid():
    maps, weights, votes = [np.roll(TRUTH, n, n % 3) for n in range(4)], torch.rand(4, *TRUTH.shape), Votes(TRUTH.shape)
    for labels, weight in zip(maps, weights, strict=True):
        votes.add(labels, weight)
    shares = votes.shares(margin=1)
    assert list(shares) == list(IDS[1:])
    for label, (box, share) in shares.items():
        naive = (weights * torch.tensor(np.array(maps) == label)).sum(0) / weights.sum(0)
        torch.testing.assert_close(share, naive[box])
        torch.testing.assert_close(share.sum(), naive.sum())


def test_segments_of_several_files_are_matched_by_name(tmp_path):
    liver, spleen, kidney, shared = TRUTH == 7, TRUTH == 20, TRUTH == 300, SharedNames()
    files = [("Liver", 0, 1, liver), ("spleen", 0, 2, spleen)], [("kidney", 0, 1, kidney), ("liver", 0, 2, liver)]
    paths = [write_segmentation(tmp_path / f"{n}.seg.nrrd", TARGET.grid, files[n]) for n in (0, 1)]
    added = [shared.add(path, tmp_path / "image.nii") for path in paths]
    np.testing.assert_array_equal(added[0].read(TARGET).flattened().array, liver + 2 * spleen)
    np.testing.assert_array_equal(added[1].read(TARGET).flattened().array, liver + 3 * kidney)
    shared.write(tmp_path)
    assert [one.name for one in read_label_names(tmp_path / "label_names.csv").values()] == [
        "Liver",
        "spleen",
        "kidney",
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("{0}/atlases/images/good.nii,", "has no label map"),
        ("{0}/target.nii,{0}/atlases/labels/good.nii", "no atlas but the target"),
        ("{0}/atlases/images/short.nii,{0}/atlases/labels/short.nii", "0 of 1 atlases can be used"),
    ],
)
def test_without_an_atlas_to_use_there_are_no_labels(rows, cause, labeled, tmp_path):
    (tmp_path / "list.csv").write_text("image,label\n" + rows.format(labeled[0]))
    with pytest.raises(monai_ext.InputError, match=cause):
        monai_ext.segment(labeled[0] / "target.nii", tmp_path / "list.csv", tmp_path / "out")
    assert not (tmp_path / "out/labels.nii.gz").exists()
