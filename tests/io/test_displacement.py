"""Saved fields, against ITK, ANTs and elastix themselves."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.transforms import LoadImage
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates

from monai_ext import Displacement, InputError
from monai_ext.fields import compose, integrate, voxel_grid
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_grid, read_points, read_scan
from monai_ext.io.nifti import write_nifti
from tests.helpers import full_disk, moved, random_grid, rigid, smooth_noise


def random_displacement(seed, degrees=25):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, (26, 23, 21))
    turned = grid.moved(rigid(rng.normal(0, degrees, 3), rng.normal(0, 3, 3))).positions_in(grid) - voxel_grid(
        grid.shape
    )
    field = integrate(smooth_noise(1, 3, *grid.shape, sigma=4, size=4))
    return Displacement(compose(turned, field), grid)


def inner_points(grid, count=200):
    voxels = np.random.default_rng(0).uniform(0.3, 0.7, (count, 3)) * grid.shape
    return apply_affine(RAS_TO_LPS @ grid.affine, voxels)


def random_scan(seed, dtype="f4"):
    grid = random_grid(np.random.default_rng(100 + seed), (30, 28, 33))
    return Scan((smooth_noise(*grid.shape) * 500 + 600).numpy().astype(dtype), grid, "scan")


def itk_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


def itk_points(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["f.nii", "f.nii.gz", "f.h5", "f.tfm"])
def test_itk_reads_what_we_write_and_we_read_it_back(seed, name, tmp_path):
    displacement = random_displacement(seed)
    displacement.save(tmp_path / name)
    transform = itk_transform(tmp_path / name) if "nii" in name else sitk.ReadTransform(tmp_path / name)
    points = inner_points(displacement.grid)
    for mapped in (itk_points(transform, points), Displacement.read(tmp_path / name).map_points(points)):
        np.testing.assert_allclose(mapped, displacement.map_points(points), atol=2e-3)


@pytest.mark.parametrize("name", ["f.nii.gz", "f.nrrd", "f.mha", "ras.nii"])
def test_we_read_what_itk_writes(name, tmp_path):
    random_displacement(0).save(tmp_path / "ours.nii")
    image = sitk.ReadImage(tmp_path / "ours.nii", sitk.sitkVectorFloat64)
    sitk.WriteImage(image, tmp_path / name)
    if name == "ras.nii":
        image = nibabel.load(tmp_path / "ours.nii")
        image.header.set_intent("displacement vector")
        nibabel.save(image, tmp_path / name)
    displacement = Displacement.read(tmp_path / name)
    points = inner_points(displacement.grid)
    np.testing.assert_allclose(
        displacement.map_points(points), itk_points(itk_transform(tmp_path / name), points), atol=2e-3
    )


def test_ants_warp_and_affine_compose_to_ants_own_result(phantom, save, command, tmp_path):
    import ants

    fixed, moving = save("fixed.nii.gz", phantom.fixed), save("moving.nii.gz", phantom.moving)
    images = ants.image_read(fixed), ants.image_read(moving)
    result = ants.registration(
        *images, "SyN", reg_iterations=(5, 0), aff_iterations=(20, 20, 0, 0), outprefix=f"{tmp_path}/a"
    )
    command("compose", *result["fwdtransforms"], "--output", tmp_path / "total.nii.gz")
    theirs = result["warpedmovout"].numpy()[6:-6, 6:-6, 6:-6]
    ours = Displacement.read(tmp_path / "total.nii.gz").warp_image(moving)
    back_in_ants = ants.apply_transforms(*images, [str(tmp_path / "total.nii.gz")]).numpy()
    for image in (ours, back_in_ants):
        np.testing.assert_allclose(image[6:-6, 6:-6, 6:-6], theirs, atol=0.5)


@pytest.mark.slow
def test_an_elastix_field_gives_elastix_own_result(phantom, save, python, tmp_path):
    save("fixed.nii", phantom.fixed), save("moving.nii", phantom.moving)
    # In a process of its own, because its ITK is not SimpleITK's.
    result = python("-c", ELASTIX)
    assert result.returncode == 0, result.stderr
    ours = Displacement.read(next(tmp_path.glob("deformationField.*"))).warp_image(tmp_path / "moving.nii")
    theirs = read_scan(tmp_path / "result.nii").array
    assert abs(theirs - phantom.moving.array).mean() > 20
    np.testing.assert_allclose(ours[8:-8, 8:-8, 8:-8], theirs[8:-8, 8:-8, 8:-8], atol=0.5)


ELASTIX = """
import itk
fixed, moving = (itk.imread(name, itk.F) for name in ("fixed.nii", "moving.nii"))
settings = itk.ParameterObject.New()
settings.AddParameterMap(settings.GetDefaultParameterMap("bspline", 2, 20.0))
settings.SetParameter("MaximumNumberOfIterations", "20")
settings.SetParameter("FinalBSplineInterpolationOrder", "1")
warped, transform = itk.elastix_registration_method(fixed, moving, parameter_object=settings)
itk.imwrite(warped, "result.nii")
itk.transformix_deformation_field(moving, transform, output_directory=".")
"""


@pytest.mark.parametrize("seed", range(4))
def test_inverse_then_forward_returns(seed):
    displacement = random_displacement(seed)
    inverse = displacement.inverse()
    points = inner_points(displacement.grid)
    error = np.linalg.norm(inverse.map_points(displacement.map_points(points)) - points, axis=1)
    assert error.mean() < 0.1 * displacement.grid.spacing.min()
    np.testing.assert_allclose(displacement.unmap_points(displacement.map_points(points)), points, atol=0.06)


def test_a_field_with_origins_a_meter_apart_inverts():
    displacement = random_displacement(0)
    far = Displacement(displacement.field + 500, displacement.grid)
    points = inner_points(far.grid)
    np.testing.assert_allclose(far.inverse().map_points(far.map_points(points)), points, atol=0.5)


def test_composing_agrees_with_itk(tmp_path, command):
    first, second = random_displacement(0, 5), random_displacement(1, 5)
    first.save(tmp_path / "a.nii"), second.save(tmp_path / "b.nii")
    command("compose", tmp_path / "a.nii", tmp_path / "b.nii", "--output", tmp_path / "c.nii")
    points = apply_affine(RAS_TO_LPS @ first.grid.affine, np.mgrid[11:15, 10:14, 9:12].reshape(3, -1).T)
    chained = itk_points(itk_transform(tmp_path / "b.nii"), itk_points(itk_transform(tmp_path / "a.nii"), points))
    np.testing.assert_allclose(itk_points(itk_transform(tmp_path / "c.nii"), points), chained, atol=2e-3)


@pytest.mark.parametrize("name", ["disp.nii.gz", "disp.npz"])
def test_a_learn2reg_submission_warps_as_its_evaluation_does(name, save, command, tmp_path):
    displacement, scan = random_displacement(0), random_scan(0)
    displacement.save(tmp_path / "f.nii")
    command("export", tmp_path / "f.nii", tmp_path / name, "--learn2reg", save("moving.nii", scan))
    offsets = np.load(tmp_path / name)["arr_0"] if "npz" in name else nibabel.load(tmp_path / name).get_fdata()
    assert offsets.shape == (*displacement.grid.shape, 3)
    theirs = map_coordinates(scan.array, np.indices(offsets.shape[:3]) + offsets.transpose(3, 0, 1, 2), order=1)
    assert (theirs > 0).mean() > 0.3
    np.testing.assert_allclose(displacement.warp_image(scan)[theirs > 0], theirs[theirs > 0], atol=0.05)


def test_each_volume_of_a_4d_image_is_warped_as_itk_does(command, save, tmp_path):
    displacement, scan = random_displacement(0), random_scan(0, "i2")
    displacement.save(tmp_path / "f.nii")
    write_nifti(tmp_path / "series.nii.gz", [scan.array, 2 * scan.array], "i2", scan.grid, [2], seconds=2.5)
    command("warp_image", *(tmp_path / name for name in ("f.nii", "series.nii.gz", "out.nii.gz")))
    result, moving = nibabel.load(tmp_path / "out.nii.gz"), sitk.ReadImage(save("one.nii", scan), sitk.sitkFloat32)
    theirs = sitk.Resample(moving, sitk.ReadImage(tmp_path / "f.nii"), itk_transform(tmp_path / "f.nii"))
    differs = abs(result.get_fdata() - sitk.GetArrayFromImage(theirs).T[..., None] * [1, 2]) > 0.1
    assert differs.mean() < 1e-3 and result.header.get_zooms()[3] == 2.5


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f8"])
def test_labels_go_both_ways_with_their_type_and_ids(dtype, phantom, command, save, tmp_path):
    ids = np.array([0, 3, 200, 90, 17] if dtype in ("u1", "i2") else [0, 2**24 + 1, 2**24 + 3, 5, 2**31 + 1], dtype)
    labels = Scan(ids[phantom.moving_label.array], phantom.moving.grid, "labels")
    Displacement(integrate(smooth_noise(1, 3, *labels.grid.shape, sigma=6, size=4)) + 2, labels.grid).save(
        tmp_path / "f.nii"
    )
    source = save("labels.nii.gz", labels)
    command("warp_labels", tmp_path / "f.nii", source, tmp_path / "there.nii")
    command(
        "warp_labels",
        *(tmp_path / f"{name}.nii" for name in ("f", "there", "back")),
        "--inverse",
        "--reference",
        source,
    )
    there, back = (read_scan(tmp_path / f"{name}.nii").array for name in ("there", "back"))
    assert there.dtype == back.dtype == dtype and set(np.unique(there)) == set(ids)
    assert (back != labels.array).mean() < 0.1 * (there != labels.array).mean()


def test_points_go_the_way_images_go_and_state_their_system(command, tmp_path):
    displacement = random_displacement(0)
    displacement.save(tmp_path / "f.nii")
    fixed = inner_points(displacement.grid, 3)
    marks = [{"label": f"=P{n}", "position": (point * [-1, -1, 1]).tolist()} for n, point in enumerate(fixed)]
    (tmp_path / "fixed.mrk.json").write_text(
        json.dumps({"markups": [{"coordinateSystem": "RAS", "controlPoints": marks}]})
    )
    command("warp_points", *(tmp_path / name for name in ("f.nii", "fixed.mrk.json", "moving.csv")), "--inverse")
    moving, names = read_points(tmp_path / "moving.csv")
    np.testing.assert_allclose(moving, itk_points(itk_transform(tmp_path / "f.nii"), fixed), atol=2e-3)
    assert "x_lps" in (tmp_path / "moving.csv").read_text() and names[0] == "'=P0"
    command("warp_points", *(tmp_path / name for name in ("f.nii", "moving.csv", "back.mrk.json")))
    [markup] = json.loads((tmp_path / "back.mrk.json").read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    np.testing.assert_allclose([mark["position"] for mark in markup["controlPoints"]], fixed, atol=0.06)


def test_invert_takes_the_grid_of_the_reference(command, save, tmp_path):
    random_displacement(0).save(tmp_path / "f.nii")
    command("invert", tmp_path / "f.nii", tmp_path / "back.nii", "--reference", save("moving.nii", random_scan(0)))
    assert read_grid(tmp_path / "back.nii").matches(random_scan(0).grid)


def test_what_cannot_work_is_refused(command, save, tmp_path):
    displacement, field = random_displacement(0), tmp_path / "f.nii"
    displacement.save(field)
    displacement.save_learn2reg(tmp_path / "voxels.nii", displacement.grid)
    image = save("image.nii", random_scan(0))
    (tmp_path / "far.csv").write_text("900,900,900\n")
    for words, message in (
        (("warp_image", field, image, image), "would be overwritten"),
        (("warp_image", tmp_path / "voxels.nii", image, tmp_path / "o.nii"), "units and axes are unknown"),
        (("warp_image", field, image, tmp_path / "o.nii", "--inverse"), "needs the moving image as --reference"),
        (("warp_labels", field, image, tmp_path / "o.nii"), "whole numbers"),
        (("warp_points", field, tmp_path / "far.csv", tmp_path / "o.csv"), "most points lie outside"),
    ):
        with pytest.raises(SystemExit, match=message):
            command(*words)
    assert not list(tmp_path.glob("o.*"))
    Displacement(torch.full_like(displacement.field, torch.nan), displacement.grid).save(field)
    with pytest.raises(InputError, match="not finite"):
        Displacement.read(field)


@pytest.mark.parametrize("name", ["f.nii.gz", "f.h5", "f.tfm"])
def test_beyond_its_grid_a_field_behaves_as_in_itk(name, save, command, tmp_path):
    displacement, scan = random_displacement(0, 5), random_scan(0)
    displacement.save(tmp_path / name), displacement.save(tmp_path / "itk.nii")
    transform, read = itk_transform(tmp_path / "itk.nii"), Displacement.read(tmp_path / name)
    points = np.random.default_rng(0).uniform(-60, 60, (300, 3))
    np.testing.assert_allclose(read.map_points(points), itk_points(transform, points), atol=2e-3)
    np.testing.assert_allclose(read.unmap_points(points + 900), points + 900)
    image = save("image.nii", scan)
    command("warp_image", tmp_path / name, image, tmp_path / "out.nii", "--reference", image)
    theirs = read_scan(sitk.Resample(sitk.ReadImage(image), transform)).array
    assert (abs(read_scan(tmp_path / "out.nii").array - theirs) > 0.1).mean() < 1e-3


@pytest.mark.parametrize("name", ["small.tfm", "small.mat"])
def test_a_rigid_result_exports_small_and_ants_applies_and_we_invert_it(name, phantom, save, command, tmp_path):
    import ants

    motion, out = rigid((4, -6, 5), (3, 2, -4)), tmp_path / "out"
    files = save("fixed.nii", phantom.moving), save("moving.nii", moved(phantom.moving, motion))
    command("register", *files, "--output_dir", out, "--stop_after", "rigid")
    command("export", out / "displacement.nii.gz", tmp_path / name)
    assert (tmp_path / name).stat().st_size < 1000
    for transform in (tmp_path / name, out / "affine.tfm"):
        theirs = ants.apply_transforms(*map(ants.image_read, files), [str(transform)]).numpy()
        np.testing.assert_allclose(
            read_scan(out / "warped.nii.gz").array[2:-2, 2:-2, 2:-2], theirs[2:-2, 2:-2, 2:-2], atol=0.1
        )
    for inverse in ("back.nii.gz", "back.mat"):
        command("invert", tmp_path / name, tmp_path / inverse, "--reference", files[1])
        there = Displacement.read(tmp_path / name).map_points(phantom.fixed_points)
        np.testing.assert_allclose(
            Displacement.read(tmp_path / inverse).map_points(there), phantom.fixed_points, atol=1e-3
        )


def test_a_composite_of_a_spline_and_an_affine_transform_is_read_as_itk_applies_it(save, tmp_path):
    image = sitk.ReadImage(save("image.nii", random_scan(0)))
    spline = sitk.BSplineTransformInitializer(image, [2, 2, 2])
    spline.SetParameters(np.random.default_rng(0).normal(0, 2, len(spline.GetParameters())).tolist())
    both = sitk.CompositeTransform([sitk.Euler3DTransform((1, 2, 3), 0.1, 0.2, 0.3, (4, 5, 6)), spline])
    sitk.WriteTransform(both, tmp_path / "both.h5")
    points = np.vstack([inner_points(random_scan(0).grid), [[500, 0, 0]]])
    np.testing.assert_allclose(
        Displacement.read(tmp_path / "both.h5", image).map_points(points), itk_points(both, points), atol=0.05
    )


@pytest.mark.parametrize("name", ["x.tfm", "x.mat", "x.h5", "x.nii.gz"])
def test_an_export_to_a_full_disk_fails_and_keeps_the_earlier_file(name, python, tmp_path):
    random_displacement(0).save(tmp_path / "f.nii")
    (tmp_path / name).write_text("earlier")
    with full_disk(50_000):
        result = python("-m", "monai_ext", "export", "f.nii", name)
    assert result.returncode == 1 and "cannot write there" in result.stderr
    assert (tmp_path / name).read_text() == "earlier"


def test_volumes_and_channels_are_warped_in_python_and_keep_their_geometry(tmp_path):
    displacement, scan = random_displacement(0), random_scan(0)
    write_nifti(path := tmp_path / "series.nii.gz", [scan.array, 2 * scan.array], "f4", scan.grid, [2], seconds=2.5)
    expected = displacement.warp_image(scan)[..., None] * [1, 2]
    for source in (path, nibabel.load(path), sitk.ReadImage(path), LoadImage()(path)):
        np.testing.assert_allclose(displacement.warp_image(source), expected, atol=0.05)
    channels = LoadImage(ensure_channel_first=True)(path)
    np.testing.assert_allclose(displacement.warp_image(channels), np.moveaxis(expected, -1, 0), atol=0.05)
    displacement.save_warped(tmp_path / "saved.nii", path)
    for image in (displacement.warped(path), nibabel.load(tmp_path / "saved.nii")):
        np.testing.assert_allclose(image.get_fdata(), expected, atol=0.05)
        assert read_grid(image).matches(displacement.grid) and image.header.get_zooms()[3] == 2.5
