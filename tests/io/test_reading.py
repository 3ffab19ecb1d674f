import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from monai.transforms import LoadImage
from nibabel.affines import apply_affine

from monai_ext import InputError
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_labels, read_scan
from tests.helpers import DATA, needs_data, random_grid


@pytest.fixture
def oblique():
    rng = np.random.default_rng(0)
    return Scan(rng.integers(0, 999, (5, 6, 7)).astype(np.int16), random_grid(rng, (5, 6, 7)), "oblique")


def test_every_kind_of_source_gives_the_same_scan(oblique, save, tmp_path):
    import itk

    path = save("a b é.nii.gz", oblique)
    others = [tmp_path / name for name in ("scan.nrrd", "scan.mha")]
    for other in others:
        sitk.WriteImage(sitk.ReadImage(path), other)
    tensors = [LoadImage(ensure_channel_first=first)(path) for first in (False, True)]
    for source in (path, Path(path), *others, nibabel.load(path), itk.imread(path), *tensors):
        scan = read_scan(source)
        np.testing.assert_array_equal(scan.array, oblique.array)
        np.testing.assert_allclose(scan.grid.affine, oblique.grid.affine, atol=1e-4)


@pytest.mark.parametrize("seed", range(150))
def test_any_nifti_header_is_placed_where_itk_places_it_or_refused_as_by_itk(seed, tmp_path):
    rng, header = np.random.default_rng(seed), nibabel.Nifti1Header()
    header.set_data_shape((4, 5, 6))
    qform, sform = (random_grid(rng, (4, 5, 6)).affine for _ in range(2))
    sform = [sform, qform, qform @ np.diag([1, 1, 0.1, 1]), qform @ np.diag([1, -1, 1, 1])][rng.integers(4)]
    header.set_qform(qform, int(rng.integers(5))), header.set_sform(sform, int(rng.integers(5)))
    header["pixdim"][1:4] *= rng.choice([1, 1, 1, 1, 1, 2.5, -1, 0], 3)
    header.set_xyzt_units(rng.choice(["mm", "unknown", "meter", "micron"]))
    header["vox_offset"] = 352
    (path := tmp_path / "scan.nii").write_bytes(header.binaryblock + bytes(4 + 4 * 120))
    try:
        expected = sitk.ReadImage(path).TransformIndexToPhysicalPoint((1, 2, 3))
    except RuntimeError:
        with pytest.raises(InputError, match=r"scan\.nii"):
            read_scan(path)
    else:
        found = apply_affine(RAS_TO_LPS @ read_scan(path).grid.affine, (1, 2, 3))
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@needs_data
def test_a_public_file_whose_sform_lacks_the_spacing():
    path = DATA / "formats/heart_sform_without_spacing.nii.gz"
    for source in (path, nibabel.load(path)):
        np.testing.assert_allclose(read_scan(source).grid.spacing, (1.5625, 1.5625, 10))


@pytest.mark.parametrize("axis", [0, 3])
def test_the_list_axis_of_an_nrrd_file_holds_volumes(axis, tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (3, 4, 5, 6), np.uint8)
    stored, kinds, directions = np.moveaxis(values, 0, axis), ["domain"] * 3, ["(1,0,0)", "(0,2,0)", "(0,0,3)"]
    kinds.insert(axis, "list"), directions.insert(axis, "none")
    fields = {"sizes": map(str, stored.shape), "kinds": kinds, "space directions": directions}
    header = "NRRD0004\ntype: uchar\ndimension: 4\nspace: left-posterior-superior\nencoding: raw\n"
    header += "".join(f"{key}: {' '.join(words)}\n" for key, words in fields.items())
    (tmp_path / "list.nrrd").write_bytes(f"{header}\n".encode() + stored.tobytes("F"))
    np.testing.assert_array_equal(read_scan(tmp_path / "list.nrrd", volume=2).array, values[1])


def test_a_short_file_that_claims_a_billion_voxels_takes_no_memory(python, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    header["vox_offset"] = 352
    for name, rest in (("a.nii.gz", b""), ("b.nii.gz", np.random.default_rng(0).bytes(5_000_000))):
        (tmp_path / name).write_bytes(gzip.compress(header.binaryblock + bytes(4) + rest, 1))
    nrrd = "NRRD0004\ntype: float\ndimension: 3\nsizes: 1000 1000 1000\nendian: little\nencoding: "
    (tmp_path / "c.nrrd").write_bytes(f"{nrrd}gzip\n\n".encode() + gzip.compress(b"0"))
    result = python("-c", PEAK)
    assert result.stdout.count("not a readable image") == 3 and int(result.stdout.split()[-1]) < 100_000, result.stderr


PEAK = """
import glob
from monai_ext.data import read_scan
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
for name in glob.glob("*"):
    try:
        read_scan(name)
    except ValueError as error:
        print(error)
print(peak() - before)
"""


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_a_truncated_file_is_refused_by_name(suffix, tmp_path):
    path = tmp_path / f"cut{suffix}"
    sitk.WriteImage(sitk.GetImageFromArray(np.random.default_rng(0).random((20, 20, 20))), path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=f"cut{suffix}: not a readable image"):
        read_scan(path)


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (8, 8, 8, 2)])
def test_other_dimensions_are_refused(shape):
    with pytest.raises(InputError, match="moving image: not a 3D image"):
        read_scan(nibabel.Nifti1Image(np.zeros(shape), np.eye(4)), "moving image")


@pytest.mark.parametrize("shape", [(8, 9, 3), (8, 9, 10, 3)])
def test_color_images_are_refused(shape, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.zeros(shape, np.uint8), isVector=True), tmp_path / "color.mha")
    with pytest.raises(InputError, match=r"color\.mha: .* 3 values per voxel"):
        read_scan(tmp_path / "color.mha")


def test_a_trailing_dimension_of_one_is_dropped():
    assert read_scan(nibabel.Nifti1Image(np.zeros((3, 4, 5, 1)), np.eye(4))).grid.shape == (3, 4, 5)


def test_fractional_labels_are_refused():
    with pytest.raises(InputError, match="whole numbers"):
        read_labels(nibabel.Nifti1Image(np.full((3, 3, 3), 0.5), np.eye(4)))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_upper_case_extensions(suffix, oblique, save, tmp_path):
    sitk.WriteImage(sitk.ReadImage(save("scan.nii", oblique)), tmp_path / f"lower{suffix}")
    scan = read_scan((tmp_path / f"lower{suffix}").rename(tmp_path / f"[Ü] 1e3{suffix.upper()}"))
    assert np.array_equal(scan.array, oblique.array) and scan.grid.matches(oblique.grid)


def test_slope_intercept_and_byte_order_are_applied(tmp_path):
    stored = np.arange(24).reshape(2, 3, 4)
    image = nibabel.Nifti1Image(stored.astype(">u2"), np.eye(4), nibabel.Nifti1Header(endianness=">"), dtype=">u2")
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, tmp_path / "scan.nii.gz")
    np.testing.assert_array_equal(read_scan(tmp_path / "scan.nii.gz").as_tensor()[0, 0], stored / 2 - 1024)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_volume_of_a_4d_file_is_chosen_by_number(suffix, tmp_path):
    values = np.random.default_rng(0).random((3, 4, 5, 6))
    sitk.WriteImage(sitk.GetImageFromArray(values, isVector=False), tmp_path / f"series{suffix}")
    with pytest.raises(InputError, match="3 volumes"):
        read_scan(tmp_path / f"series{suffix}")
    np.testing.assert_array_equal(read_scan(tmp_path / f"series{suffix}", volume=2).array, values[1].T)


def test_damage_inside_a_compressed_file_is_noticed(save, oblique):
    path = Path(save("scan.nii.gz", oblique))
    contents = bytearray(path.read_bytes())
    contents[-6] ^= 1
    path.write_bytes(contents)
    with pytest.raises(InputError, match="not a readable image"):
        read_scan(path)


def test_a_singular_affine_is_refused(tmp_path):
    image = nibabel.Nifti1Image(np.ones((3, 3, 3)), None)
    image.header.set_sform(np.diag([1, 0, 1, 1]), 1)
    nibabel.save(image, tmp_path / "flat.nii")
    with pytest.raises(InputError, match=r"flat\.nii: its voxel-to-world matrix is singular"):
        read_scan(tmp_path / "flat.nii")


def test_a_huge_header_is_refused_under_a_memory_cap(python, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    with (tmp_path / "huge.nii").open("wb") as file:
        header.write_to(file)
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 2000 2000 2000\nencoding: raw\nendian: little\n\n0"
    )
    result = python("-c", CAPPED)
    assert result.stdout.count("beyond the limit of 512x512x4096") == 2, result.stderr


CAPPED = """
import resource, SimpleITK
from monai_ext import InputError
from monai_ext.data import read_scan
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
for name in ("huge.nii", "huge.nrrd"):
    try:
        read_scan(name)
    except InputError as error:
        print(error)
"""
