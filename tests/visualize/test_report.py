import nibabel
import numpy as np
import pytest

from monai_ext.job import RegistrationJob
from tests.visualize.canvas import pixels

NAME = "<img src=x onerror=alert(1)>.nii"


@pytest.fixture(scope="module")
def page(phantom, registrar, tmp_path_factory, visit):
    """The report of scans with voxels of 2x2x4 mm, stored back to front, with a bright mark on the patient's left."""
    folder = tmp_path_factory.mktemp("report")
    for name, scan in ((NAME, phantom.fixed), ("moving.nii", phantom.moving), ("labels.nii", phantom.moving_label)):
        array = scan.array.copy()
        if name != "labels.nii":
            array[2:8] = 2000
        image = nibabel.Nifti1Image(array, scan.grid.affine @ np.diag([1, 1, 2, 1]))
        nibabel.save(image.as_reoriented([[2, -1], [0, -1], [1, 1]]), folder / name)
    files = {"fixed": NAME, "moving": "moving.nii", "moving_label": "labels.nii"}
    RegistrationJob(**files, output_dir=folder, dataset_dir=folder, uncertainty=True).run(registrar.pipeline)
    return visit(folder / "report.html")


def test_names_stay_text_and_the_verdict_and_metrics_show(page):
    assert NAME in page.inner_text("h1") and not page.query_selector("img")
    assert "Verdict: plausible" in page.inner_text("body") and "Change, ml" in page.inner_text("body")


def test_the_patients_left_is_on_the_right_and_proportions_hold(page):
    page.uncheck("#crosshair")
    coronal = pixels(page, "Coronal-fixed")
    drawn = np.flatnonzero(coronal[len(coronal) // 3, :, 3])
    assert len(coronal) / len(drawn) == pytest.approx(160 / 96, rel=0.15)
    bright = np.flatnonzero(coronal[len(coronal) // 3, :, :3].min(1) > 240)
    assert bright.mean() > np.percentile(drawn, 80)


def test_flipping_shows_the_fixed_scan_in_place(page):
    page.uncheck("#outlines")
    fixed = pixels(page, "Axial-fixed")
    before, after = (abs(pixels(page, f"Axial-{name}") - fixed).mean() for name in ("before", "after"))
    assert 0 < after < 0.8 * before
    page.keyboard.press("f")
    assert np.array_equal(pixels(page, "Axial-after"), fixed)
    page.click("#flip")


@pytest.mark.parametrize(
    ("canvas", "action"),
    [
        ("Axial-after", lambda page: page.fill("#Axial", "25")),
        ("Axial-after", lambda page: page.click("#outlines")),
        ("Axial-after", lambda page: page.click("#grid")),
        ("Axial-fixed", lambda page: page.click("#points")),
        ("Axial-after", lambda page: page.select_option("#mode", "growth")),
        ("Axial-after", lambda page: page.select_option("#mode", "uncertainty")),
        ("Axial-before", lambda page: page.select_option("#mode", "overlay")),
    ],
    ids=["slice", "outlines", "grid", "points", "jacobian", "uncertainty", "overlay"],
)
def test_each_control_changes_the_picture(page, canvas, action):
    before = pixels(page, canvas)
    action(page)
    assert not np.array_equal(pixels(page, canvas), before)


def test_flipping_an_overlay_swaps_its_colors(page):
    page.select_option("#mode", "overlay")
    page.uncheck("#outlines"), page.uncheck("#grid"), page.uncheck("#crosshair")
    before = pixels(page, "Axial-before")[50:-50, 40:-40]
    page.click("#flip")
    after = pixels(page, "Axial-before")[50:-50, 40:-40]
    assert abs(before[..., 0] - before[..., 1]).mean() > 5 and np.array_equal(after[..., :2], before[..., 1::-1])
    assert "Fixed is green" in page.inner_text("#legend")


def test_the_keyboard_works(page):
    page.focus("#flip")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "mode"
    start = int(page.input_value("#Coronal"))
    page.press("#Coronal", "ArrowRight")
    assert int(page.input_value("#Coronal")) == start + 1
    page.evaluate("() => { window.lost = 0; addEventListener('keydown', (event) => (lost += event.defaultPrevented)) }")
    for key in ("Control+f", "Control+p", "PageDown"):
        page.keyboard.press(key)
    assert page.evaluate("lost") == 0
