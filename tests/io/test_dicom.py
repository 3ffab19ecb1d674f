import gzip
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine
from pydicom import uid

from monai_ext import InputError
from monai_ext.geometry import Grid, Scan
from monai_ext.io import read_grid, read_labels, read_scan, read_volumes
from tests.helpers import DATA, needs_data, random_grid, rigid
from tests.io.dicom_files import needs, run, save, visit, write_enhanced, write_series


def random_scan(seed=0):
    rng = np.random.default_rng(seed)
    return Scan(rng.integers(-900, 900, (9, 8, 7)), random_grid(rng, (9, 8, 7)), "scan")


def assert_same(read, scan, offset=0):
    np.testing.assert_array_equal(read.resampled(scan.grid, nearest=True), scan.array + offset)
    np.testing.assert_allclose(read.grid.canonical().affine, scan.grid.canonical().affine, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_series_keeps_its_values_and_place_among_other_files(seed, tmp_path):
    paths = write_series(tmp_path, random_scan(seed))
    shutil.copy(paths[2], tmp_path / "copy")
    (tmp_path / "README.txt").write_text("not a slice")
    assert_same(read_scan(tmp_path), random_scan(seed))


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    write_series(tmp_path, random_scan(0), number=5)
    write_series(tmp_path / "other", random_scan(1), number=3)
    with pytest.raises(InputError, match=r"2 DICOM series; choose one with --fixed_series \(1: CT series number 3"):
        read_scan(tmp_path, option_prefix="--fixed_")
    assert_same(read_scan(tmp_path, series=2), random_scan(0))


def test_several_volumes_are_counted_and_can_be_chosen(tmp_path):
    write_series(tmp_path, random_scan(), volumes=3)
    with pytest.raises(InputError, match=r"3 volumes .* choose one of 1 to 3 with --moving_volume"):
        read_scan(tmp_path, option_prefix="--moving_")
    assert_same(read_scan(tmp_path, volume=3), random_scan(), 200)


@pytest.mark.parametrize("volumes", [1, 2])
def test_a_missing_slice_is_never_closed_up(volumes, tmp_path):
    write_series(tmp_path, random_scan(), volumes=volumes)[3].unlink()
    with pytest.raises(InputError, match="slices are missing"):
        read_scan(tmp_path, volume=1)


@pytest.mark.parametrize("kept", [300, -30])
def test_a_truncated_last_slice_is_refused(kept, tmp_path):
    last = write_series(tmp_path, random_scan())[-1]
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"truncated|not a readable"):
        read_scan(tmp_path)


def test_no_patient_field_reaches_an_output(phantom, command, tmp_path):
    for role in ("fixed", "moving"):
        write_series(tmp_path / role, getattr(phantom, role), volumes=2)
    choices = "--fixed_volume", 1, "--moving_volume", 2, "--moving_series", 1
    command("register", tmp_path / "fixed", tmp_path / "moving", "--output_dir", tmp_path / "out", *choices)
    outputs = [
        (gzip.decompress if p.suffix == ".gz" else bytes)(p.read_bytes())
        for p in (tmp_path / "out").rglob("*.*")
        if p.is_file()
    ]
    assert len(outputs) == 6 and not any(b"Zyxwv" in output for output in outputs)


@needs_data
def test_a_real_oblique_series_is_read_as_itk_reads_it():
    folder = DATA / "prostate_one_visit/t2_axial_dicom"
    ours, theirs = read_scan(folder), read_scan(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)))
    np.testing.assert_array_equal(ours.array, theirs.array)
    np.testing.assert_allclose(ours.grid.affine, theirs.grid.affine, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_an_enhanced_file_or_its_folder_gives_its_volumes_in_order(seed, tmp_path):
    path = write_enhanced(tmp_path / "scan", random_scan(seed), volumes=3, seed=seed)
    for source in (path, tmp_path):
        scans, seconds = read_volumes(source)
        assert len(scans) == 3 and seconds == 2
        for volume, scan in enumerate(scans):
            assert_same(scan, random_scan(seed), 100 * volume)


def test_a_file_that_holds_one_volume_of_a_series_chooses_it(tmp_path):
    common, scan = visit(SeriesInstanceUID=uid.generate_uid()), random_scan()
    for number in (1, 2):
        write_enhanced(
            tmp_path / f"{number}", Scan(scan.array + number, scan.grid, ""), InstanceNumber=number, **common
        )
    assert_same(read_scan(tmp_path / "2"), scan, 2)
    assert len(read_volumes(tmp_path / "2").scans) == 2


def stored_as(path, syntax):
    data = pydicom.dcmread(path)
    if syntax.is_compressed:
        data.compress(syntax, generate_instance_uid=False)
    else:
        data.file_meta.TransferSyntaxUID = syntax
    data.save_as(path)


@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
)
def test_any_transfer_syntax_gives_the_same_scan(syntax, tmp_path):
    scan = Scan(np.tile(random_scan().array // 100, (3, 3, 1)), random_scan().grid.box((0, 0, 0), (27, 24, 7)), "")
    for path in [*write_series(tmp_path / "classic", scan), write_enhanced(tmp_path / "enhanced/scan", scan)]:
        stored_as(path, syntax)
    for name in ("classic", "enhanced"):
        assert_same(read_scan(tmp_path / name), scan)


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_lossless_jpeg_is_decoded_in_classic_and_enhanced_files(compressor, tmp_path):
    scan = Scan(np.tile(random_scan().array, (4, 4, 1)), random_scan().grid.box((0, 0, 0), (36, 32, 7)), "")
    for path in [*write_series(tmp_path / "classic", scan), write_enhanced(tmp_path / "enhanced/scan", scan)]:
        data, fragments = pydicom.dcmread(path), []
        for pixels in data.pixel_array.reshape(-1, 32, 36):
            sitk.WriteImage(sitk.GetImageFromArray(pixels), tmp_path / "one.dcm", True, compressor=compressor)
            one = pydicom.dcmread(tmp_path / "one.dcm")
            fragments += pydicom.encaps.generate_frames(one.PixelData, number_of_frames=1)
        data.file_meta.TransferSyntaxUID = one.file_meta.TransferSyntaxUID
        data["PixelData"] = pydicom.DataElement(
            "PixelData", "OB", pydicom.encaps.encapsulate(fragments), is_undefined_length=True
        )
        data.save_as(path)
    for name in ("classic", "enhanced"):
        assert_same(read_scan(tmp_path / name), scan)


def test_unused_bits_padding_and_a_missing_preamble_change_nothing(tmp_path):
    for count, path in enumerate(write_series(tmp_path, random_scan())):
        data = pydicom.dcmread(path)
        data.PixelData, data.BitsStored, data.HighBit = (data.pixel_array | 0x8000).tobytes(), 12, 11
        if count == 1:
            data.DataSetTrailingPadding = bytes(10)
        if count == 2:
            data.preamble, data.file_meta = None, pydicom.FileMetaDataset()
        data.save_as(path, implicit_vr=False)
    assert_same(read_scan(tmp_path), random_scan())


@needs("dcm2niix")
def test_dcm2niix_agrees(tmp_path):
    write_series(tmp_path / "scan", random_scan())
    run("dcm2niix", "-f", "theirs", "-o", tmp_path, tmp_path / "scan")
    assert_same(read_scan(tmp_path / "scan"), read_scan(tmp_path / "theirs.nii"))


def tilted(seed, shape, degrees=20):
    slant = np.eye(4)
    slant[1, 2] = np.tan(np.radians(degrees))
    turn = rigid(np.random.default_rng(seed).uniform(-90, 90, 3), (5, -7, 9))
    return Grid(shape, turn @ slant @ np.diag([1, 1.5, 2 * (-1) ** seed, 1]))


def ramp(grid, voxels):
    return apply_affine(grid.affine, voxels) @ [9, -7, 5] + 500


def assert_is_the_ramp(scan, grid, voxels):
    """Linear interpolation is exact on a ramp, but for the rounding of the stored values."""
    image = sitk.GetImageFromArray(scan.array.T)
    inner = voxels[3:-3, 3:-3].reshape(-1, 3)
    places = apply_affine(grid.index_map(scan.grid), inner).tolist()
    np.testing.assert_allclose([image.EvaluateAtContinuousIndex(one) for one in places], ramp(grid, inner), atol=0.6)
    directions = scan.grid.affine[:3, :3] / scan.grid.spacing
    np.testing.assert_allclose(directions.T @ directions, np.eye(3), atol=1e-5)


@pytest.mark.parametrize("levels", [range(6), [0, 1, 2, 3, 5, 7, 9], [0, 1, 2, 2.3, 4, 5.7, 7.4]])
@pytest.mark.parametrize("degrees", [0, 20])
@pytest.mark.parametrize("seed", range(2))
def test_each_voxel_goes_where_its_header_puts_it(seed, degrees, levels, tmp_path):
    grid = tilted(seed, (10, 12, len(levels)), degrees)
    voxels = np.stack(np.meshgrid(range(10), range(12), levels, indexing="ij"), -1)
    write_series(tmp_path, Scan(ramp(grid, voxels).round(), grid, ""), levels=levels)
    scan = read_scan(tmp_path)
    assert_is_the_ramp(scan, grid, voxels)
    assert read_grid(tmp_path).matches(scan.grid)


@pytest.mark.parametrize("qform_code", [0, 1, 2])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_a_sheared_sform_places_scans_and_labels_whatever_the_qform(order, qform_code, tmp_path):
    grid, voxels = tilted(0, (10, 12, 6)), np.moveaxis(np.indices((10, 12, 6)), 0, -1)
    for name, values in (("scan", ramp(grid, voxels)), ("labels", 7 * (voxels[..., 1] > 5).astype(np.uint8))):
        image = nibabel.Nifti1Image(values.transpose(order), grid.affine[:, [*order, 3]])
        image.set_qform(image.affine, qform_code)
        nibabel.save(image, tmp_path / f"{name}.nii")
    scan, labels = read_scan(tmp_path / "scan.nii"), read_labels(tmp_path / "labels.nii")
    assert_is_the_ramp(scan, grid, voxels)
    assert labels.grid.matches(scan.grid) and labels.array.dtype == np.uint8
    assert set(np.unique(labels.array)) == {0, 7} and np.count_nonzero(labels.array) == 10 * 6 * 6


def test_itk_reads_the_field_of_a_tilted_uneven_scan(phantom, save, command, tmp_path):
    slant = np.eye(4)
    slant[1, 2], levels = 0.3, [*range(10), *range(10, phantom.fixed.grid.shape[2], 2)]
    grid = Grid(phantom.fixed.grid.shape, phantom.fixed.grid.affine @ slant)
    write_series(tmp_path / "fixed", Scan(phantom.fixed.resampled(grid)[..., levels], grid, ""), levels=levels)
    moving = save("moving.nii", phantom.fixed)
    command("register", tmp_path / "fixed", moving, "--output_dir", tmp_path / "out", "--stop_after", "rigid")
    field = sitk.ReadImage(tmp_path / "out/displacement.nii.gz", sitk.sitkVectorFloat64)
    assert np.abs(sitk.GetArrayFromImage(field)).mean() < 0.5
    warped = sitk.ReadImage(tmp_path / "out/warped.nii.gz")
    by_itk = sitk.Resample(sitk.ReadImage(moving, sitk.sitkFloat32), warped, sitk.DisplacementFieldTransform(field))
    assert np.abs(sitk.GetArrayFromImage(by_itk - warped)).mean() < 0.1


@pytest.mark.parametrize("gone", [[1], [5], [3, 4], [2, 4], [7], [8], [9], [10]])
def test_slices_missing_from_an_uneven_series_are_refused(gone, tmp_path):
    levels = [*range(8), 7.3, 9, 10.7, 12.4, 14.1]
    paths = write_series(tmp_path, Scan(np.zeros((4, 4, 13)), tilted(0, (4, 4, 13)), ""), levels=levels)
    for index in gone:
        paths[index].unlink()
    with pytest.raises(InputError, match="slices are missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("levels", [[0, 1, 2, 4, 5, 6, 7], [0, 2, 3, 4, 5, 6, 7], [0, 1, 3, 5, 6, 7, 8]])
def test_missing_slices_are_noticed_after_renumbering(levels, tmp_path):
    write_series(tmp_path, random_scan(), levels=levels)
    with pytest.raises(InputError, match="slices are missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_positions_rounded_to_a_tenth_are_no_tilt(seed, tmp_path):
    scan = random_scan(seed)
    scan = Scan(scan.array, Grid(scan.grid.shape, scan.grid.affine @ np.diag([0.3, 0.3, 0.5, 1])), "")
    write_series(tmp_path, scan, digits=1)
    read = read_scan(tmp_path)
    assert read.slices is None and np.array_equal(read.resampled(scan.grid, nearest=True), scan.array)


def test_scouts_captures_and_strays_do_not_hide_the_scan(tmp_path):
    common, other = visit(), random_scan(1)
    paths = write_series(tmp_path, random_scan(), number=5, **common)
    write_series(tmp_path, other, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **common)
    three_planes = common | {"SeriesInstanceUID": uid.generate_uid()}
    for seed in (2, 3, 4):
        write_series(tmp_path, random_scan(seed), number=2, levels=range(3), **three_planes)
    save(tmp_path / "capture", uid.SecondaryCaptureImageStorage, np.zeros((8, 8), np.uint8), **common)
    save(tmp_path / "cine", uid.CTImageStorage, np.zeros((3, 8, 8), np.uint16), Modality="CT", SeriesNumber=9, **common)
    write_enhanced(tmp_path / "stray", other)
    assert_same(read_scan(tmp_path), random_scan())
    assert_same(read_scan(paths[3]), random_scan())
    assert_same(read_scan(tmp_path / "stray"), other)
    write_enhanced(tmp_path / "of the same study", other, **common)
    with pytest.raises(InputError, match="choose one with"):
        read_scan(tmp_path)


def test_a_multi_frame_header_beyond_the_limit_is_refused(tmp_path):
    data = pydicom.dcmread(path := write_enhanced(tmp_path / "huge.dcm", random_scan()))
    data.Rows = data.Columns = 60000
    data.save_as(path)
    with pytest.raises(InputError, match="beyond the limit"):
        read_scan(path)


@needs_data
@pytest.mark.parametrize("name", ["t1", "fmri"])
def test_real_enhanced_scans_are_read_as_dcm2niix_reads_them(name):
    ours, theirs = (read_volumes(DATA / f"formats/enhanced_mr/{name}{end}").scans for end in ("", ".nii"))
    for one, other in zip(ours, theirs, strict=True):
        assert_same(one, other)
