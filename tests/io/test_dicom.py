import gzip
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from monai_ext import InputError
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_scan
from tests.helpers import DATA, needs_data, random_grid

PATIENT = "Zyxwv^Secret"


def write_series(folder, scan, number=1, volumes=1):
    """Files in random order, each with its own intercept; volume v holds the values plus 100 v."""
    folder.mkdir(exist_ok=True)
    to_lps, series, paths = RAS_TO_LPS @ scan.grid.affine, generate_uid(), []
    for volume in range(volumes):
        for k in range(scan.grid.shape[2]):
            data = pydicom.Dataset()
            data.SOPClassUID, data.SOPInstanceUID, data.SeriesInstanceUID = CTImageStorage, generate_uid(), series
            data.Modality, data.PatientName, data.PatientID, data.SeriesNumber = "CT", PATIENT, PATIENT, number
            data.InstanceNumber = len(paths) + 1
            data.ImagePositionPatient = apply_affine(to_lps, (0, 0, k)).round(4).tolist()
            data.ImageOrientationPatient = (to_lps[:3, :2] / scan.grid.spacing[:2]).T.ravel().round(7).tolist()
            data.PixelSpacing = scan.grid.spacing[1::-1].round(6).tolist()
            data.RescaleSlope, data.RescaleIntercept = 1, -1000 - k
            pixels = scan.array[..., k].T + 1000 + k + 100 * volume
            data.file_meta = pydicom.FileMetaDataset()
            data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            data.set_pixel_data(np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16)
            paths.append(folder / data.SOPInstanceUID[-12:])
            data.save_as(paths[-1], enforce_file_format=True)
    return paths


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
