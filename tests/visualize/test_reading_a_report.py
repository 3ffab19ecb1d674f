"""What a reader takes from the pages, against a field whose growth is known."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_ext import Displacement
from monai_ext.geometry import Scan
from monai_ext.io import read_scan
from monai_ext.io.nifti import write_image
from monai_ext.job import RegistrationJob
from monai_ext.visualize import write_index
from monai_ext.visualize.heading import short_names
from tests.helpers import cropped, smooth_noise
from tests.visualize.canvas import pixels

HOSTILE = "</script><img src=x onerror=alert(1)>'\""
GROWTH = 1.331
CAUSE = "a/long/" * 20 + "path.nii: no such file"
IS_IN_SIGHT = """one => {
  const box = one.getBoundingClientRect();
  return one.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


@pytest.fixture(scope="module")
def result(phantom, registrar, tmp_path_factory):
    """The fixed scan is the moving one, a tenth longer each way. The moving one lacks the patient's front."""
    folder, grid = tmp_path_factory.mktemp("cohort"), phantom.moving.grid
    transform = Displacement(None, grid, np.diag([*[GROWTH ** (-1 / 3)] * 3, 1]))
    transform.save(folder / "field.tfm")
    whole = replace(phantom.moving, array=phantom.moving.array.clip(30))
    blocks = np.zeros(grid.shape, "i2")
    blocks[10:38, 8:28, 6:34] = np.kron(np.arange(1001, 1246).reshape(7, 5, 7), np.ones((4, 4, 4)))
    blocks[10:38, 28:30, 6:34] = np.kron(np.arange(2001, 2050).reshape(7, 1, 7), np.ones((4, 2, 4)))
    labels = Scan(blocks, grid, "")
    fine = grid.box((20, 30, 18), (24, 34, 22)).resized((40, 40, 40))
    speck = np.zeros(fine.shape, "u1")
    speck[19:21, 19:21, 19:21] = 1
    torch.manual_seed(1)  # With seed 0, the noise would be the phantom's own texture.
    scans = {
        "fixed": Scan(transform.warp_image(whole), grid, ""),
        "moving": cropped(whole, (0, 0, 0), (48, 32, 40)),
        "fixed_label": Scan(np.roll(transform.warp_labels(labels), 1, 0), grid, ""),
        "moving_label": labels,
        "speck": Scan(speck, fine, ""),
        "noise": Scan(smooth_noise(*grid.shape, sigma=1).numpy(), grid, ""),
    }
    for name, scan in scans.items():
        write_image(folder / f"{name}.nii", scan.array, scan.grid)
    (folder / "names.txt").write_text(f"1123 {HOSTILE} 0 255 255 0\n2049 corner 255 0 255 0")
    files = {name: f"{name}.nii" for name in ("fixed", "moving", "fixed_label", "moving_label")}
    job = RegistrationJob(**files, output_dir=folder / "P 1#", dataset_dir=folder, field="field.tfm", uncertainty=True)
    metrics = replace(job, label_names="names.txt").run(registrar.pipeline, index="../index.html")
    wrong = replace(job, moving="noise.nii", fixed_label=None, moving_label="speck.nii", output_dir=folder / "wrong")
    wrong.run(registrar.pipeline)
    rows = [
        {"pair": "lost", "verdict": "failed", "note": CAUSE},
        {"pair": "P 1#", "verdict": "plausible", "note": "", "settings": "bundle general", "dice": 0.5, "nmi": 1.2},
    ]
    write_index(folder / "index.html", rows)
    return folder, metrics, grid


@pytest.fixture(scope="module")
def report(result, visit):
    return visit(result[0] / "P 1#/report.html")


@pytest.fixture(scope="module")
def wrong(result, visit):
    """The report of noise, with a speck for a label."""
    return visit(result[0] / "wrong/report.html")


@pytest.fixture
def page(report):
    yield report
    report.emulate_media(media="screen")
    report.set_viewport_size({"width": 1366, "height": 680})
    report.select_option("#mode", "plain")
    report.keyboard.press("0")
    report.evaluate("scrollTo(0, 0)")


def point_at(page, canvas, x, y):
    """At shares of a picture's width and height. Returns the values' text, and their LPS position."""
    box = page.locator(f"#{canvas}").bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
    return values(page)


def values(page):
    text = page.inner_text("#values")
    return text, np.array(re.search("LPS (.*) mm", text)[1].split(","), float)


def fixed_voxel(text):
    return tuple(map(int, text.partition("fixed voxel ")[2].split(",")))


def choose(page, label):
    page.locator(f"#overlaps [data-label='{label}']").click()
    page.mouse.move(0, 0)


def column(page, table, number):
    return page.locator(f"#{table} td:nth-child({number})").all_text_contents()


def test_the_growth_under_the_pointer_and_its_color_on_the_bar(page):
    page.select_option("#mode", "growth")
    shown = int(re.search(r"growth \+(\d+) %", point_at(page, "Axial-after", 0.45, 0.6)[0])[1])
    assert shown == pytest.approx(100 * (GROWTH - 1), abs=1)
    assert page.locator("#colorbar span").all_inner_texts() == ["-75", "-50", "0", "+100", "+300"]
    gradient = page.eval_on_selector("#colorbar", "bar => bar.style.backgroundImage")
    stops = np.array(re.findall(r"\d+", gradient), float).reshape(-1, 3)
    on_bar = np.array([np.interp(np.log2(GROWTH), np.linspace(-2, 2, len(stops)), part) for part in stops.T])
    picture = pixels(page, "Axial-after")
    color = np.median(picture[len(picture) // 2 :, 200:400, :3][:100], (0, 1))
    np.testing.assert_allclose(color / color[0], on_bar / on_bar[0], atol=0.03)


@pytest.mark.parametrize("mode", ["growth", "uncertainty"])
def test_places_without_data_are_not_painted(page, mode):
    page.select_option("#mode", mode)
    picture = pixels(page, "Axial-after")
    for x, y in ((0.4, 0.13), (0.9, 0.9)):  # Beyond the moving scan, and in the air.
        assert "no data" in point_at(page, "Axial-after", x, y)[0]
        assert np.ptp(picture[int(y * len(picture)), int(x * 600), :3]) == 0
    assert "no data" not in point_at(page, "Axial-after", 0.45, 0.6)[0]


def test_the_uncertainty_is_the_files_on_one_scale_for_all_reports(page, wrong, result):
    for one, name in ((page, "P 1#"), (wrong, "wrong")):
        one.select_option("#mode", "uncertainty")
        text = point_at(one, "Axial-after", 0.45, 0.55)[0]
        stored = read_scan(result[0] / name / "uncertainty.nii.gz").array[fixed_voxel(text)]
        assert float(re.search(r"uncertainty ([\d.]+) mm", text)[1]) == pytest.approx(stored, abs=0.07)
        assert one.locator("#colorbar span").all_inner_texts() == ["0", "1", "2", "5", "10"]


def test_labels_are_listed_worst_first_with_their_hd95_and_sort_by_any_column(page, result):
    scores = sorted(result[1]["overlap"]["after"]["labels"].values(), key=lambda one: one["dice"])
    assert len(scores) > 255 and scores[0]["dice"] < scores[-1]["dice"]
    assert column(page, "overlaps", 3) == [f"{one['dice']:.3f}" for one in scores]
    assert column(page, "overlaps", 5) == [f"{one['hd95_mm']:.1f}" for one in scores]
    for is_descending in (False, True):
        page.press("#overlaps th:nth-child(4) button", "Enter")
        distances = list(map(float, column(page, "overlaps", 4)))
        assert distances == sorted(distances, reverse=is_descending) and distances[0] != distances[-1]


@pytest.mark.parametrize(("label", "name", "color"), [(1123, HOSTILE, (0, 255, 255)), (2049, "corner", (255, 0, 255))])
def test_a_row_leads_to_its_organ_which_has_its_name_and_color(page, result, label, name, color):
    choose(page, label)
    text = values(page)[0]
    assert name in text and not page.query_selector("img") and page.inner_text("#zoom") != "1.0\u00d7"
    assert read_scan(result[0] / "fixed_label.nii").array[fixed_voxel(text)] == label
    assert page.locator(f"#overlaps [data-label='{label}']").inner_text() == name
    for plane in ("Axial", "Coronal", "Sagittal"):
        assert (pixels(page, f"{plane}-after")[..., :3] == color).all(-1).sum() > 100


def test_a_label_smaller_than_the_pictures_voxels_can_be_found(wrong):
    wrong.click("#volumes [data-label='1']")
    text, place = values(wrong)
    assert "Label 1" in text
    np.testing.assert_allclose(place, np.array([4, -20, 0]) * GROWTH ** (1 / 3), atol=1.1)


def test_a_click_moves_the_crosshair_and_the_other_planes(page):
    text, place = point_at(page, "Axial-fixed", 0.7, 0.4)
    page.mouse.down(), page.mouse.up()
    assert values(page)[0] == text.replace("Pointer", "Crosshair") and place[0] > 10 and place[1] < 0
    assert page.inner_text("#Sagittal-position") == f"{place[0]:.1f} mm L"
    assert page.inner_text("#Coronal-position") == f"{-place[1]:.1f} mm A"
    crossed = pixels(page, "Axial-fixed")
    page.uncheck("#crosshair")
    differs = (pixels(page, "Axial-fixed") != crossed).any(-1)
    page.check("#crosshair")
    found = differs.sum(0).argmax() / 600, differs.sum(1).argmax() / len(differs)
    assert found == pytest.approx((0.7, 0.4), abs=0.02)


@pytest.mark.parametrize("steps", [0, 2])
def test_the_scale_bar_measures_what_the_pointer_does_at_any_zoom(page, steps):
    for _ in range(steps):
        page.click("#zoomIn")
    across = point_at(page, "Axial-before", 0.9, 0.5)[1][0] - point_at(page, "Axial-before", 0.1, 0.5)[1][0]
    assert across == pytest.approx(0.8 * 96 / 1.5**steps, rel=0.1)
    length = (pixels(page, "Axial-before")[-14, :200, :3] == 255).all(-1).sum()
    stated = float(re.search(r"([\d.]+) mm", page.get_attribute("#Axial-before", "aria-label"))[1])
    assert stated / length == pytest.approx(across / 480, rel=0.08)


def test_zooming_and_dragging_keep_the_place_under_the_pointer(page):
    place = point_at(page, "Axial-after", 0.4, 0.45)[1]
    page.keyboard.down("Control")
    for _ in range(3):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function("view.zoom > 1.2")
    np.testing.assert_allclose(point_at(page, "Axial-after", 0.4, 0.45)[1], place)
    page.mouse.down(), point_at(page, "Axial-after", 0.45, 0.5), page.mouse.up()
    np.testing.assert_allclose(point_at(page, "Axial-fixed", 0.45, 0.5)[1], place)


def test_the_carried_outlines_show_on_the_fixed_scan_alone(page):
    page.uncheck("#fixedOutlines")
    bare, carried = pixels(page, "Axial-fixed"), pixels(page, "Axial-after")
    page.check("#fixedOutlines")
    page.select_option("#mode", "carried")
    shown = pixels(page, "Axial-after")
    assert page.locator("canvas:visible").count() == 3
    is_line = (shown != bare).any(-1)
    assert 0.02 < is_line.mean() < 0.4 and (np.ptp(carried[is_line][:, :3], axis=1) > 0).mean() > 0.95
    assert (carried != bare).any(-1)[~is_line].mean() > 0.1


def test_the_controls_and_headings_stay_on_a_laptop(page):
    page.evaluate("scrollTo(0, 9999)")
    assert page.evaluate("scrollY") > 200
    for part in ("h1", "#flip", "#mode", "#values", "#fixed", "#after", "#Sagittal"):
        assert page.eval_on_selector(part, IS_IN_SIGHT), part


def test_the_columns_stack_in_a_narrow_window_and_a_row_still_leads_to_the_pictures(page):
    page.set_viewport_size({"width": 390, "height": 760})
    boxes = [page.locator(f"#Axial-{name}").bounding_box() for name in ("fixed", "before", "after")]
    assert len({box["x"] for box in boxes}) == 1 and boxes[0]["width"] > 340
    assert page.locator("figcaption:visible").all_inner_texts()[:3] == ["Fixed", "Moving, before", "Moving, after"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    choose(page, 1123)
    assert page.eval_on_selector("#Axial-fixed", IS_IN_SIGHT)


def test_print_has_the_pictures_and_every_row_and_no_controls(page):
    page.select_option("#mode", "growth")
    page.emulate_media(media="print")
    assert not page.locator("input:visible, select:visible, #controls:visible, #help:visible, a:visible").count()
    assert page.locator("canvas:visible").count() == 9 and page.is_visible("#colorbar")
    assert page.eval_on_selector("aside", "one => one.scrollHeight <= one.clientHeight")
    assert page.eval_on_selector("body", "one => getComputedStyle(one).backgroundColor") == "rgb(255, 255, 255)"


def test_the_index_shows_a_cause_in_a_narrow_window_and_links_both_ways(result, visit):
    page = visit(result[0] / "index.html")
    page.set_viewport_size({"width": 390, "height": 760})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.get_by_text(CAUSE).evaluate(IS_IN_SIGHT)
    page.click("a")
    assert page.inner_text("h1") == "P 1#" and page.title().startswith("P 1#")
    assert page.locator("dd").all_inner_texts() == ["fixed.nii", "moving.nii"]
    page.click("header a")
    assert page.url == (result[0] / "index.html").as_uri()


def test_a_doubtful_result_stays_red_while_the_page_scrolls(page, wrong):
    assert "Do not use" in wrong.inner_text("[role=alert]") and "same part of the body" in wrong.inner_text(".alarm li")
    assert not page.query_selector("[role=alert]") and not wrong.query_selector("header a")
    wrong.evaluate("scrollTo(0, 9999)")
    assert wrong.eval_on_selector("header .doubtful", IS_IN_SIGHT)
    assert wrong.eval_on_selector("header", "one => getComputedStyle(one).backgroundColor") == "rgb(179, 38, 30)"


def test_folders_are_named_only_to_tell_two_scans_apart():
    assert short_names("/Doe/2020/t2.nii", "/Doe/2021/adc.nii") == ("t2.nii", "adc.nii")
    assert short_names("/Doe/2020/mr/t2.nii", "/Doe/2021/mr/t2.nii") == ("2020/mr/t2.nii", "2021/mr/t2.nii")
    assert short_names("/Doe/series.nii", "/Doe/series.nii") == ("series.nii", "series.nii")
