"""Interpolation, fill, formats, vectors and segments, against SimpleITK."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from monai.data import MetaTensor

from monai_ext import Displacement, InputError
from monai_ext.geometry import Grid, Scan
from monai_ext.geometry.air import surrounding_value
from monai_ext.io import read_grid, read_scan, read_volumes
from monai_ext.io.image_writing import write_array
from monai_ext.io.nifti import write_nifti
from monai_ext.transforms import ApplyField, ApplyFieldd
from tests.helpers import DATA, full_disk, needs_data, random_grid, rigid, smooth_noise
from tests.io.segmentations import write_segmentation

FORMATS = ["nii.gz", "nrrd", "mha", "mhd"]
ITK = {
    "linear": sitk.sitkLinear,
    "cubic": sitk.sitkBSpline,
    "nearest": sitk.sitkNearestNeighbor,
    "smooth": sitk.sitkLabelLinear,
}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def field(in_folder):
    grid = random_grid(np.random.default_rng(0), (20, 17, 15))
    displacement = Displacement(smooth_noise(1, 3, *grid.shape, sigma=4, size=3), grid)
    displacement.save("field.nii")
    return displacement


@pytest.fixture
def ct(save):
    """Air, tissue and a scanner's padding, on an oblique grid."""
    grid = random_grid(np.random.default_rng(3), (16, 18, 19))
    values = np.where(smooth_noise(*grid.shape) > 0, 40, -1000) + np.random.default_rng(0).normal(0, 15, grid.shape)
    values[:2, :2] = -2048
    save("ct.nii", scan := Scan(values.astype("i2"), grid, "ct"))
    return scan


def by_itk(image, interpolation="linear", fill=0, kind=sitk.sitkUnknown):
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("field.nii", sitk.sitkVectorFloat64))
    return sitk.Resample(image, sitk.ReadImage("field.nii"), transform, ITK[interpolation], fill, kind)


def assert_same(path, expected, atol=0.05):
    image = sitk.ReadImage(path)
    assert image.GetPixelID() == expected.GetPixelID() and image.IsSameImageGeometryAs(expected, 1e-4, 1e-5)
    np.testing.assert_allclose(*map(sitk.GetArrayFromImage, (image, expected)), atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("interpolation", "suffix"), list(zip(["linear", "cubic", "nearest", "cubic"], FORMATS, strict=True))
)
@pytest.mark.parametrize("fill", [None, 0, -7.5, "nan"])
def test_an_image_is_warped_as_itk_does(interpolation, suffix, fill, field, ct, command):
    options = ["--interpolation", interpolation, *(() if fill is None else ("--fill", fill))]
    command("warp_image", "field.nii", "ct.nii", f"out.{suffix}", *options)
    value = -1000 if fill is None else float(fill)
    expected = by_itk(sitk.ReadImage("ct.nii", sitk.sitkFloat32), interpolation, value)
    array = sitk.GetArrayFromImage(expected).T
    assert 0.1 < np.isclose(array, value, equal_nan=True).mean() < 0.9
    np.testing.assert_allclose(read_scan(f"out.{suffix}").array, array, atol=0.05)
    assert read_grid(f"out.{suffix}").matches(field.grid)
    np.testing.assert_allclose(field.warp_image(ct, interpolation=interpolation, fill=fill), array, atol=0.05)
    tensors = MetaTensor(ct.as_tensor()[0], ct.grid.affine), MetaTensor(field.field[0], field.grid.affine)
    np.testing.assert_allclose(ApplyField(interpolation, fill)(*tensors)[0], array, atol=0.05)


def test_a_gap_stays_small_under_cubic_interpolation(field, ct):
    holed = replace(ct, array=ct.array.astype("f4"))
    holed.array[8, 9, 9] = np.nan
    cubic, whole = (field.warp_image(scan, interpolation="cubic") for scan in (holed, ct))
    np.testing.assert_array_equal(np.isnan(cubic), np.isnan(field.warp_image(holed)))
    assert np.isnan(cubic).any() and np.mean(abs(cubic - whole) < 1) > 0.95


@pytest.mark.parametrize(("dtype", "suffix"), list(zip(["u1", "i2", "u4", "i8"], FORMATS, strict=True)))
def test_smooth_labels_are_itks_and_keep_their_type(dtype, suffix, field, ct, save, command):
    ids = np.array([0, 3, 200, 90] if dtype in ("u1", "i2") else [0, 2**24 + 1, 2**24 + 3, 2**31 + 1], dtype)
    labels = replace(ct, array=ids[np.digitize(smooth_noise(*ct.grid.shape, sigma=1.5), [-0.2, 0, 0.2])])
    save("labels.nii", labels)
    command("warp_labels", "field.nii", "labels.nii", f"out.{suffix}", "--interpolation", "smooth", "--fill", 7)
    assert_same(f"out.{suffix}", by_itk(sitk.ReadImage("labels.nii"), "smooth", 7), atol=0)
    data = {"field": MetaTensor(field.field[0], field.grid.affine)}
    data |= dict.fromkeys("ab", MetaTensor(labels.array[None], ct.grid.affine))
    data = ApplyFieldd(["a", "b"], mode=["smooth", "nearest"], fill=[7, None])(data)
    np.testing.assert_array_equal(data["a"][0].numpy(), read_scan(f"out.{suffix}").array, strict=True)
    np.testing.assert_array_equal(data["b"][0].numpy(), field.warp_labels(labels), strict=True)


def test_smooth_labels_come_closer_to_a_ball():
    coarse = Grid((14, 14, 14), np.diag([3.0, 3, 3, 1]))
    fine = coarse.resized((56, 56, 56))
    balls = [(grid.positions_in(coarse)[0] - 6.4).norm(dim=0).numpy() < 5 for grid in (coarse, fine)]
    nearest, smooth = (
        Displacement().warp_labels(Scan(balls[0], coarse, ""), interpolation=name, reference=fine) != balls[1]
        for name in ("nearest", "smooth")
    )
    assert smooth.sum() < 0.7 * nearest.sum()


def test_only_a_ct_gets_air(ct):
    rng, shape = np.random.default_rng(0), ct.grid.shape
    tissue = np.where(ct.array < -500, -1000, rng.normal(0, 100, shape)).round()
    for expected, array in [
        (-1000, ct.array),
        (-1000, np.where(ct.array < -500, -1024, 40)),
        (-1000, np.where(ct.array == -2048, np.nan, ct.array)),
        (-125, tissue.clip(-125, 275)),
        (-160, tissue.clip(-160, 240)),
        (-900, tissue.clip(-900, 240)),
        (0, tissue + 1024),
        (0, (tissue - tissue.mean()) / tissue.std()),
        (0, rng.normal(0, 500, shape)),  # A subtraction.
        (0, rng.normal(0, 100, shape).clip(-100, 100)),
        (0, ct.array - ct.array[::-1]),
        (0, rng.uniform(-4096, 4096, shape)),  # A phase.
        (0, np.where(ct.array < -500, -9999, 1200)),
        (0, np.where(ct.array < -500, -100, 3)),  # Labels.
        (0, np.full(shape, np.nan)),
    ]:
        assert surrounding_value(array) == expected


@needs_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lung_pair/images/followup.nii.gz", -1000),
        ("abdomen_ct/aligned/images/btcv_0002.nii.gz", -125),
        ("prostate_one_visit/adc.nii.gz", 0),
    ],
)
def test_the_air_of_real_scans(name, expected):
    assert surrounding_value(read_scan(DATA / name).array) == expected


@pytest.mark.parametrize("source", ["nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("target", ["nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("kind", ["vector", "color"])
def test_a_vector_image_stays_one(source, target, kind, field, ct, command):
    image = sitk.ReadImage("ct.nii", sitk.sitkFloat32)
    parts = (
        [image, -image] if kind == "vector" else [sitk.Cast(sitk.Abs(image) / n, sitk.sitkUInt8) for n in (9, 11, 13)]
    )
    sitk.WriteImage(vectors := sitk.Compose(parts), f"in.{source}")
    command("warp_image", "field.nii", f"in.{source}", f"out.{target}")
    assert_same(f"out.{target}", expected := by_itk(vectors, kind=sitk.sitkVectorFloat32))
    for given in (vectors, f"in.{source}"):
        np.testing.assert_allclose(field.warp_image(given), sitk.GetArrayFromImage(expected).swapaxes(0, 2), atol=0.05)
        assert field.warped(given).shape == (*field.grid.shape, 1, len(parts))


@pytest.mark.parametrize("target", ["nii", "nrrd"])
def test_niftis_own_kinds_of_vectors(target, field, ct, command, tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (*ct.grid.shape, 3), "u1")
    write_nifti(tmp_path / "ras.nii", [values], "f4", ct.grid, (1, 3), "displacement vector")
    nibabel.save(nibabel.Nifti1Image(values.view([(part, "u1") for part in "RGB"])[..., 0], ct.grid.affine), "rgb.nii")
    for name in ("ras.nii", "rgb.nii"):
        command("warp_image", "field.nii", name, f"out.{target}")
        assert_same(f"out.{target}", by_itk(sitk.ReadImage(name), kind=sitk.sitkVectorFloat32))


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_series_and_a_field_are_written_in_each_format(suffix, field, ct, command, tmp_path):
    write_nifti(tmp_path / "series.nii", [ct.array, abs(ct.array)], "i2", ct.grid, [2])
    command("warp_image", "field.nii", "series.nii", f"out.{suffix}")
    scans = read_volumes(f"out.{suffix}").scans
    assert len(scans) == 2 and scans[0].grid.matches(field.grid)
    for scan, array in zip(scans, (ct.array, abs(ct.array)), strict=True):
        np.testing.assert_allclose(scan.array, field.warp_image(replace(ct, array=array)), atol=0.05)
    command("export", "field.nii", f"exported.{suffix}")
    assert_same(f"exported.{suffix}", sitk.ReadImage("field.nii"), 1e-4)


@pytest.mark.parametrize("interpolation", ["nearest", "smooth"])
def test_a_layered_segmentation_keeps_its_segments(interpolation, field, ct, command, tmp_path):
    organ, tumor = ((smooth_noise(*ct.grid.shape) > 0).numpy() for _ in range(2))
    segments = [("Lüng \\ 1", 0, 1, organ), ("rest", 0, 2, ~organ), ("tumor", 1, 1, tumor)]
    write_segmentation(tmp_path / "in.seg.nrrd", ct.grid, segments)
    command("warp_labels", "field.nii", "in.seg.nrrd", "out.seg.nrrd", "--interpolation", interpolation)
    given, result = sitk.ReadImage("in.seg.nrrd"), sitk.ReadImage("out.seg.nrrd")
    layers = [by_itk(sitk.VectorIndexSelectionCast(given, layer), interpolation) for layer in (0, 1)]
    assert_same("out.seg.nrrd", sitk.Compose(layers), atol=0)
    for key in (f"Segment{n}_{name}" for n in range(3) for name in ("Name", "Color", "Layer", "LabelValue", "ID")):
        assert result.GetMetaData(key) == given.GetMetaData(key)
    assert (
        result.GetMetaData("Segment0_Name") == "Lüng \\ 1" and result.GetMetaData("Segment2_Extent") == "0 19 0 16 0 14"
    )
    header = (tmp_path / "out.seg.nrrd").read_bytes().partition(b"\n\n")[0].decode()
    assert "kinds: list domain domain domain" in header and "Reference image geometry" not in header
    assert "Doe" not in header


def test_what_cannot_work_is_refused(field, ct, command, tmp_path):
    write_nifti(tmp_path / "tensor.nii", [np.ones((*ct.grid.shape, 6))], "f4", ct.grid, (1, 6), "symmetric matrix")
    for words, message in (
        ("warp_image field.nii ct.nii o.png", "must end in"),
        ("warp_image field.nii ct.nii o.nii --fill air", "a number or nan"),
        ("warp_image field.nii ct.nii o.nii --fill 1e99", "a number or nan"),
        ("warp_image field.nii ct.nii o.nii --fill", "a number or nan"),
        ("warp_image field.nii ct.nii o.nii --interpolation smooth", "one of linear, cubic, nearest"),
        ("warp_labels field.nii ct.nii o.nii --interpolation cubic", "one of nearest, smooth"),
        ("warp_labels field.nii ct.nii o.nii --fill 40000", "does not fit"),
        ("warp_labels field.nii ct.nii o.nii --fill nan", "does not fit"),
        ("warp_image field.nii tensor.nii o.nii", "tensors"),
    ):
        with pytest.raises(SystemExit, match=message):
            command(*words.split())
    assert not list(tmp_path.glob("o.*"))
    with pytest.raises(InputError, match="outside the fixed scan"):
        field.warp_image(ct, reference=ct.grid.moved(rigid(shift=(900, 0, 0))))


@pytest.mark.parametrize("name", ["x.nrrd", "x.mha"])
def test_a_full_disk_keeps_the_earlier_file(name, field, ct, tmp_path):
    write_array(tmp_path / name, ct.array, ct.grid)
    with full_disk(2000), pytest.raises(InputError, match="cannot write there"):
        field.save_warped(name, ct)
    np.testing.assert_array_equal(read_scan(name).array, ct.array)
