"""How `register` and `cohort` resample. Most cases check a given field, which is quicker than finding one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import monai_ext
from monai_ext import Displacement, InputError
from monai_ext.data.phantom import make_phantom
from monai_ext.geometry import Scan
from monai_ext.io import read_grid, read_scan
from monai_ext.job import RegistrationJob
from tests.helpers import cropped, moved, rigid, smooth_noise, visible
from tests.io.segmentations import write_segmentation


@pytest.fixture(scope="module")
def small():
    return make_phantom((24, 22, 20), 4.0)


@pytest.fixture
def job(small, save, tmp_path, monkeypatch):
    """Two CT scans, of which the moving one is shorter."""
    monkeypatch.chdir(tmp_path)
    for name, scan in (("fixed.nii", small.fixed), ("moving.nii", cropped(small.moving, (0, 0, 4), (24, 22, 20)))):
        save(name, replace(scan, array=2.5 * scan.array - 1000))
    save("labels.nii", small.moving_label)
    Displacement(smooth_noise(1, 3, 24, 22, 20, sigma=4), small.fixed.grid).save("field.nii")
    return RegistrationJob("fixed.nii", "moving.nii", tmp_path / "out", moving_label="labels.nii", field="field.nii")


def by_itk(source, field, reference, interpolator, fill=0):
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(field, sitk.sitkVectorFloat64))
    image = sitk.Resample(sitk.ReadImage(source), sitk.ReadImage(reference), transform, interpolator, fill)
    return sitk.GetArrayFromImage(image).T


def test_a_ct_gets_air_and_a_fill_of_0_gives_itks_default(job, registrar):
    for given, fill in ((None, -1000), (0, 0)):
        assert replace(job, fill=given).run(registrar.pipeline)["fill"] == fill
        warped = read_scan("out/warped.nii.gz").array
        assert (warped[..., :2] == fill).all()
        expected = by_itk("moving.nii", "field.nii", "fixed.nii", sitk.sitkLinear, fill)
        np.testing.assert_allclose(warped, expected, atol=0.1)


def test_every_choice_from_the_command_line(job, small, save, command):
    grid = small.fixed.grid.box((2, 2, 1), (22, 20, 19)).resized((31, 29, 40))
    save("fine.nii", Scan(np.zeros(grid.shape, "u1"), grid, ""))
    command(
        *["register", "fixed.nii", "moving.nii", "--output_dir", "out", "--moving_label", "labels.nii"],
        *["--field", "field.nii", "--reference", "fine.nii", "--format", "nrrd", "--fill", "-3000", "--volume_change"],
        *["--interpolation", "cubic", "--label_interpolation", "smooth"],
    )
    assert read_grid("out/displacement.nrrd").matches(small.fixed.grid)
    assert all(read_grid(f"out/{name}.nrrd").matches(grid) for name in ("warped", "warped_label", "volume_change"))
    expected = by_itk("moving.nii", "out/displacement.nrrd", "fine.nii", sitk.sitkBSpline, -3000)
    np.testing.assert_allclose(read_scan("out/warped.nrrd").array, expected, atol=0.1)
    expected = by_itk("labels.nii", "out/displacement.nrrd", "fine.nii", sitk.sitkLabelLinear)
    np.testing.assert_array_equal(read_scan("out/warped_label.nrrd").array, expected)


def test_another_format_replaces_the_earlier_one_but_never_an_input(job, registrar):
    replace(job, format="mha").run(registrar.pipeline)
    with pytest.raises(InputError, match="would be overwritten"):
        replace(job, moving="out/warped.mha").run(pipeline=None)
    shutil.rmtree("out/.monai_ext")
    job.run(registrar.pipeline)
    assert "warped.nii.gz" in visible(job.output_dir) and not list(job.output_dir.glob("*.mha"))


def test_overlapping_segments_are_warped_and_scored_whole_and_matched_by_name(job, small, registrar, tmp_path):
    grid, ids = small.fixed.grid, small.moving_label.array
    organ, tumor, other = np.isin(ids, (1, 2)), ids == 2, ids == 3
    moving = [("organ", 0, 1, organ), ("other", 0, 2, other), ("tumor", 1, 1, tumor)]
    fixed = [("Tumor", 0, 1, tumor), ("unrelated", 0, 2, ids == 4), ("organ", 1, 1, ids == 1)]
    files = {
        f"{role}_label": write_segmentation(tmp_path / f"{role}.seg.nrrd", grid, segments)
        for role, segments in (("fixed", fixed), ("moving", moving))
    }
    metrics = replace(job, **files).run(registrar.pipeline)
    assert metrics["label_names"] == {"1": "organ", "2": "other", "3": "tumor"}
    volumes = [metrics["volume_change"][key]["moving_ml"] for key in "123"]
    assert volumes == pytest.approx([0.064 * mask.sum() for mask in (organ, other, tumor)])
    dice = {key: scores["dice"] for key, scores in metrics["overlap"]["before"]["labels"].items()}
    assert dice == pytest.approx({"1": 2 * (ids == 1).sum() / ((ids == 1).sum() + organ.sum()), "3": 1})
    layers = by_itk(files["moving_label"], "field.nii", "fixed.nii", sitk.sitkNearestNeighbor)
    result = sitk.ReadImage("out/warped_label.seg.nrrd")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(result).T, layers)
    np.testing.assert_array_equal(read_scan("out/warped_label.nii.gz").array, np.where(layers[1], 3, layers[0]))
    assert result.GetMetaData("Segment2_Name") == "tumor"


def test_a_cohort_takes_the_options_and_notices_new_names(job, tmp_path):
    (tmp_path / "pairs.csv").write_text("name,fixed,moving,moving_label\none,fixed.nii,moving.nii,labels.nii")
    options = {"fill": "nan", "interpolation": "cubic", "format": "mha", "reference": "moving.nii"}
    for name in ("spleen", "liver"):
        (tmp_path / "names.txt").write_text(f"1 {name}\n99 absent")
        [row] = monai_ext.register_cohort("pairs.csv", "out", stop_after="rigid", label_names="names.txt", **options)
        assert json.loads((tmp_path / "out/one/metrics.json").read_text())["label_names"] == {"1": name}
    assert "fill nan, interpolation cubic" in row["settings"]
    expected = by_itk("moving.nii", "out/one/displacement.mha", "moving.nii", sitk.sitkBSpline, np.nan)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(read_scan("out/one/warped.mha").array, expected, atol=0.1)
    assert "href='../index.html'" in (tmp_path / "out/one/report.html").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fill": "air"}, "a number or nan"),
        ({"interpolation": "smooth"}, "one of linear, cubic, nearest"),
        ({"format": "png"}, "one of nii.gz, nrrd, mha"),
        ({"label_names": "names.json"}, "no such file"),
        ({"reference": "far.nii"}, r"far\.nii: its header places it outside"),
    ],
)
def test_bad_choices_are_refused_before_any_work(job, small, save, change, message):
    save("far.nii", moved(small.fixed, rigid(shift=(500, 0, 0))))
    with pytest.raises(InputError, match=message):
        replace(job, **change).run(pipeline=None)
    assert not job.output_dir.exists()
