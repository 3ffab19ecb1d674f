import shutil
from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine
from playwright.sync_api import sync_playwright

import monai_ext
from monai_ext.apps.lesions.carrying import carried
from monai_ext.data.phantom import make_phantom
from monai_ext.geometry import Scan
from monai_ext.io import read_scan
from monai_ext.io.nifti import write_image
from tests.apps.bodies import results, table
from tests.helpers import rigid
from tests.io.segmentations import write_segmentation

PATIENT, CENTER = "=<img src=x>/$p$", np.array([3.2, -0.7, 0.4])
BODY = make_phantom((30, 28, 26), spacing=1.5).moving
MOVED, SLIP = rigid((0, 0, 12), (9, -4, 3)), rigid(shift=(0, 4, 0))


def distances(grid, center=CENTER):
    return np.linalg.norm(apply_affine(grid.affine, np.indices(grid.shape).T) - center, axis=-1).T


def visit(ratio, depth=0.6):
    """A dark lesion of 10 mm that has grown to `ratio` times its volume, and its outline."""
    beyond = distances(BODY.grid) - 5 * np.cbrt(ratio)
    share = np.clip(0.5 - beyond / 1.5, 0, 1)
    values = BODY.array * (1 - share * depth) + np.random.default_rng(int(10 * ratio)).normal(0, 10, share.shape)
    return replace(BODY, array=values.astype("f4")), replace(BODY, array=np.int16(300) * (beyond < 0))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Visit 2 has grown, and has a map that is 4 mm off. Visit 10 outlines the lesion, and another one."""
    folder = tmp_path_factory.mktemp("study")
    (first, outline), (second, _), (third, given) = visit(1), visit(2), visit(1.5)
    given.array[distances(BODY.grid, [-9, 6, 0]) < 3] = 7
    coarse = BODY.grid.resized((22, 21, 17))
    adc = np.where(distances(coarse) < 6.3, 700, 1000 + second.resampled(coarse)).astype("f4")
    files = {
        "1": first,
        "1_label": outline,
        "2": second.moved(MOVED),
        "2_adc": Scan(adc, coarse.moved(SLIP @ MOVED), ""),
        "10": third,
        "10_label": given,
        "10_flat": replace(BODY, array=np.full(BODY.grid.shape, 5, "f4")),
    }
    for name, scan in files.items():
        write_image(folder / f"{name}.nii", scan.array, scan.grid)
    lines = "10,10.nii,10_label.nii,10_flat.nii", "2,2.nii,,2_adc.nii", "1,1.nii,1_label.nii,1.nii"
    rows = [*(f"{PATIENT},{line}" for line in lines), "q,1,1.nii,1_label.nii,", "q,2,missing.nii,,"]
    (folder / "visits.csv").write_text("\n".join(["patient,visit,image,label,map_ADC", *rows]))
    return folder, files, monai_ext.follow_up(folder / "visits.csv", folder / "out", fast=True)


def test_a_carried_lesion_has_its_growth_and_the_values_of_a_displaced_map(study):
    _, files, (first, second, *_) = study
    inside = files["1"].array[files["1_label"].array > 0]
    assert (first["volume_ml"], first["change_percent"]) == (pytest.approx(len(inside) * 1.5**3 / 1000), 0)
    assert (first["mean_ADC"], first["median_ADC"]) == pytest.approx((inside.mean(), np.median(inside)))
    assert [second[key] for key in ("visit", "label", "outline", "verdict")] == ["2", 300, "carried", "plausible"]
    assert second["change_percent"] == pytest.approx(100, abs=18)
    in_place = files["2_adc"].moved(np.linalg.inv(SLIP @ MOVED)).resampled(BODY.grid, nearest=True)
    assert second["median_ADC"] == 700
    assert second["mean_ADC"] == pytest.approx(in_place[visit(2)[1].array > 0].mean(), rel=0.05)


def test_the_carried_outline_is_written_on_the_visits_grid(study):
    [labels] = map(read_scan, study[0].glob("out/_*/2/labels.nii.gz"))
    truth = visit(2)[1].array
    assert labels.grid.matches(study[1]["2"].grid) and np.mean(labels.array[truth > 0] == 300) > 0.9


def test_a_given_outline_is_used_and_a_new_lesion_has_no_change(study):
    _, files, rows = study
    new, old = rows[2:4]
    counts = [np.count_nonzero(files[name].array == 300) for name in ("1_label", "10_label")]
    assert old["outline"] == "given" and old["change_percent"] == pytest.approx(100 * (counts[1] / counts[0] - 1))
    assert (new["label"], new["change_percent"]) == (7, None) and "not outlined at the first visit" in new["note"]
    assert old["verdict"] == "doubtful" and "ADC: it could not be aligned" in old["note"] and old["mean_ADC"] == 5


def test_overlapping_segments_are_measured_whole_and_named(study, tmp_path):
    gland, lesion = (distances(BODY.grid) < radius for radius in (12, 5))
    write_segmentation(tmp_path / "1.seg.nrrd", BODY.grid, [("<b>gland", 0, 1, gland), ("lesion", 1, 1, lesion)])
    (tmp_path / "t.csv").write_text(f"patient,visit,image,label\np,1,{study[0]}/1.nii,1.seg.nrrd")
    rows = monai_ext.follow_up(tmp_path / "t.csv", tmp_path / "out")
    assert [(row["label"], row["name"]) for row in rows] == [(1, "<b>gland"), (2, "lesion")]
    assert [row["volume_ml"] for row in rows] == pytest.approx([one.sum() * 1.5**3 / 1000 for one in (gland, lesion)])
    assert "Lesion 1: &lt;b&gt;gland" in (tmp_path / "out/p/index.html").read_text()


def test_a_failed_visit_is_listed_and_a_rerun_changes_nothing(study, command):
    folder = study[0]
    before = results(folder / "out")
    with pytest.raises(SystemExit, match="1 of 6 measurements failed"):
        command("follow_up", folder / "visits.csv", "--output_dir", folder / "out", "--fast")
    assert results(folder / "out") == before
    rows = table(folder / "out/lesions.csv")
    assert list(rows[0])[:7] == ["patient", "visit", "label", "volume_ml", "change_percent", "mean_ADC", "median_ADC"]
    assert rows[0]["patient"] == "'" + PATIENT
    assert (rows[-1]["verdict"], rows[-1]["volume_ml"]) == ("failed", "") and "no such file" in rows[-1]["note"]


def test_fading_is_not_shrinking_and_a_vanished_lesion_is_doubted(registrar):
    first, outline = visit(1)
    [faded], [gone] = (carried(registrar(visit(1, d)[0], first), [outline], {300}).values() for d in (0.4, 0))
    assert faded.volume_ml == pytest.approx(np.count_nonzero(outline.array) * 1.5**3 / 1000, rel=0.08)
    assert not faded.doubts and "it may have gone" in gone.doubts[-1]


def test_a_doubt_about_the_pair_reaches_the_row(study, tmp_path):
    folder, files, _ = study
    write_image(tmp_path / "mirrored.nii", files["1"].array[::-1], BODY.grid)
    (tmp_path / "t.csv").write_text(
        f"patient,visit,image,label\np,1,{folder}/1.nii,{folder}/1_label.nii\np,2,mirrored.nii,"
    )
    row = monai_ext.follow_up(tmp_path / "t.csv", tmp_path / "out", fast=True)[1]
    assert row["verdict"] == "doubtful" and "mirrored" in row["note"]
    assert "mirrored" in (tmp_path / "out/index.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_the_lesions_at_their_sizes_and_names_stay_text(study):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((study[0] / "out/index.html").as_uri())
        page.get_by_text(PATIENT).first.click()
        assert PATIENT in page.inner_text("h1") and not page.query_selector("img[src=x]")
        assert page.eval_on_selector_all("img", "all => all.length > 2 && all.every(one => one.naturalWidth)")
        axial = page.locator(".views").first.locator("tr").nth(1).locator(".outline")
        widths = np.array(axial.evaluate_all("all => all.map(one => one.getBBox().width)"))
        np.testing.assert_allclose(widths * 40 / 96, 10 * np.cbrt([1, 2, 1.5]), atol=1.3)
        page.uncheck("#outlines")
        assert not axial.first.is_visible()
        page.get_by_role("link", name="carried").click()
        assert page.inner_text("h1") == f"{PATIENT}, visit 2"
        page.click("header a")
        assert page.inner_text("h1") == f"Patient {PATIENT}"
