import gzip
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from nibabel.affines import apply_affine
from pydicom import uid

from monai_ext import Displacement, InputError
from monai_ext.data import PairInputs
from monai_ext.data.label_layers import LabelLayers
from monai_ext.data.listing import list_scans
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.geometry.outlines import fill_outlines, trace_outlines
from monai_ext.io import read_grid, read_labels, read_scan
from monai_ext.results import Registration
from monai_ext.training.subjects import SubjectDataset
from tests.helpers import DATA, needs_data, random_grid, rigid, smooth_noise
from tests.io.dicom_files import (
    circle,
    item,
    needs,
    orientation,
    position,
    run,
    save,
    visit,
    write_contours,
    write_dose,
    write_enhanced,
    write_series,
)

SHAPE = (33, 31, 10)
GRID = Grid(SHAPE, RAS_TO_LPS @ rigid(shift=(-16, -15, -9)) @ np.diag([1, 1, 2, 1]))
VOXELS = np.moveaxis(np.indices(SHAPE), 0, -1)
MOTION = rigid((3, -2, 20), (1.3, -0.8, 1.1))
"""Fixed to moving, in LPS."""


def blank(grid=GRID):
    return Scan(np.zeros(grid.shape), grid, "")


def drawn(grid=GRID, levels=range(2, 8)):
    """A tube, and a rod that overlaps it."""
    tube = [circle(grid, k, (16.2, 15.1), radius) for k in levels for radius in (11, 4)]
    return {"Tube": tube, "Rod é": [circle(grid, k, (21.3, 15.2), 5) for k in levels]}


def truth(voxels, grid=GRID):
    """The masks of `drawn` at these places, and where a place is too near an outline to tell."""
    tube, rod = (
        np.linalg.norm((voxels[..., :2] - at) * grid.spacing[:2], axis=-1) for at in ((16.2, 15.1), (21.3, 15.2))
    )
    is_between = (voxels[..., 2] >= 1.5) & (voxels[..., 2] < 7.5)
    margin = np.minimum.reduce([abs(tube - 11), abs(tube - 4), abs(rod - 5)])
    return [is_between & (tube > 4) & (tube < 11), is_between & (rod < 5)], margin


def masks_of(path, scan):
    labels = LabelLayers.read(path, scan=read_scan(scan))
    return {name: sum(one.array == key for one in labels.layers) > 0 for key, (name, _) in labels.names.items()}


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def gray(points):
    return 30 + points @ [0.5, -0.3, 0.4]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Two patients' series, the moving one's structures and dose, and the motion between them."""
    folder, fixed, moving = tmp_path_factory.mktemp("case"), visit("Müller^Fixed"), visit("Zyxwv^Moving")
    write_series(folder / "fixed", blank(), **fixed)
    write_series(folder / "moving", blank(), **moving)
    structures = drawn() | {"Marker": [[(1.0, 2.0, 3.0)]], "Empty": []}
    write_contours(folder / "rs.dcm", structures, **moving)
    wide = GRID.box((-12, -12, -4), (45, 43, 14)).resized((20, 21, 12))
    places = apply_affine(RAS_TO_LPS @ wide.affine, np.moveaxis(np.indices(wide.shape), 0, -1))
    write_dose(folder / "rd.dcm", wide, gray(places), **moving)
    motion = Displacement(None, GRID, RAS_TO_LPS @ MOTION @ RAS_TO_LPS)
    motion.save(folder / "rigid.tfm")
    torch.manual_seed(0)
    Displacement(motion.field + smooth_noise(1, 3, *SHAPE, size=0.7), GRID).save(folder / "field.mha")
    return SimpleNamespace(**{path.stem: path for path in folder.iterdir()}, fixed_ids=fixed, moving_ids=moving)


@pytest.fixture(scope="module")
def written(case, tmp_path_factory):
    """One object of each kind."""
    folder, motion = tmp_path_factory.mktemp("written"), Displacement.read(case.rigid, case.fixed)
    motion.save_warped(folder / "rs.dcm", case.rs, labels=True, reference=case.fixed)
    motion.save_warped(folder / "seg.dcm", case.rs, labels=True, reference=case.fixed, dicom="seg")
    motion.save_warped(folder / "rd.dcm", case.rd, reference=case.fixed, across_patients=True)
    motion.save_dicom(folder / "spatial.dcm", case.fixed, case.moving)
    Displacement.read(case.field).save_dicom(folder / "deformable.dcm", case.fixed, case.moving)
    return {path.stem: path for path in folder.iterdir()}


@pytest.mark.parametrize("seed", range(20))
def test_outlines_give_back_their_mask_whether_they_are_joined_or_toggled(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((17, 14)) < rng.uniform(0.3, 0.9)
    outlines = trace_outlines(mask)
    np.testing.assert_array_equal(fill_outlines(outlines, mask.shape), mask)
    np.testing.assert_array_equal(sum(fill_outlines([one], mask.shape) for one in outlines), mask)


@pytest.mark.parametrize("seed", range(3))
def test_structures_are_whole_on_an_oblique_scan_in_any_axis_order(seed, tmp_path):
    grid, ids = random_grid(np.random.default_rng(seed), SHAPE), visit()
    path = write_contours(tmp_path / "rs.dcm", drawn(grid), **ids)
    expected, margin = truth(VOXELS, grid)
    for target, axes in ((grid, (0, 1, 2)), (grid.transposed(), (2, 1, 0))):
        labels = LabelLayers.read(path, scan=blank(target))
        assert labels.names == {1: ("Tube", "#01141e"), 2: ("Rod é", "#02141e")}
        for key, layer, mask in zip((1, 2), labels.layers, expected, strict=True):
            assert ((layer.array.transpose(axes) == key) == mask)[margin > 0.02].all()
    own = read_labels(path)
    assert np.count_nonzero(own.array == 2) * own.grid.spacing.prod() == pytest.approx(
        np.pi * 25 * 6 * grid.spacing[2], rel=0.02
    )


def test_a_gap_between_contours_stays_empty_and_a_lone_one_fills_its_slice(case, tmp_path):
    structures = {"Two": drawn(levels=[0, 1, 2, 6, 8])["Rod é"], "One": drawn(levels=[4])["Rod é"]}
    path = write_contours(tmp_path / "rs.dcm", structures, **case.moving_ids)
    found = {name: np.flatnonzero(mask.any((0, 1))).tolist() for name, mask in masks_of(path, case.moving).items()}
    assert found == {"Two": [0, 1, 2, 6, 8], "One": [4]}
    assert read_labels(path).resampled(GRID, nearest=True).max((0, 1)).tolist() == [1, 1, 1, 0, 2, 0, 1, 0, 1, 0]


@pytest.mark.parametrize("role", ["fixed_label", "fixed_mask"])
def test_structures_of_another_scan_are_refused_by_name(role, case):
    with pytest.raises(InputError, match=r"rs\.dcm: the frame of reference of Tube, Rod é.* is not that of .*fixed"):
        PairInputs.read(case.fixed, case.moving, **{role: case.rs})


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_a_truncated_object_is_refused(share, case, written, tmp_path):
    for path in (case.rs, written["seg"], written["deformable"], case.rd):
        (cut := tmp_path / path.name).write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
        with pytest.raises(InputError, match=path.name):
            (Displacement.read if path.stem == "deformable" else read_labels)(cut)
        cut.unlink()


def test_register_matches_structures_by_name_and_writes_no_patient_field(phantom, command, tmp_path):
    grid, ids, out = phantom.fixed.grid, visit(), tmp_path / "out"
    write_series(tmp_path / "scan", phantom.fixed, **ids)
    both = drawn(grid, range(10, 16))
    write_contours(tmp_path / "scan/rs", both, **ids)
    write_contours(tmp_path / "other", {"Spare": both["Tube"], "TUBE": both["Tube"], "Rod é": both["Rod é"]}, **ids)
    Displacement(None, grid).save(tmp_path / "same.tfm")
    labels = "--moving_label", tmp_path / "scan", "--fixed_label", tmp_path / "other", "--field", tmp_path / "same.tfm"
    command("register", tmp_path / "scan", tmp_path / "scan", "--output_dir", out, *labels)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["label_names"] == {"1": "Tube", "2": "Rod é"}
    assert {key: one["dice"] for key, one in metrics["overlap"]["after"]["labels"].items()} == {"1": 1, "2": 1}
    assert LabelLayers.read(out / "warped_label.seg.nrrd").names[2] == ("Rod é", "#02141e")
    for path in out.glob("[!.]*"):
        content = (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())
        assert not any(secret.encode() in content for secret in ("Zyxwv", ids["FrameOfReferenceUID"]))


def test_a_data_set_pairs_structure_files_and_folders_with_their_images(case, tmp_path):
    for name in ("images/a", "images/b", "images/c/1"):
        shutil.copytree(case.moving, tmp_path / name)
    labels = [tmp_path / "labels" / name for name in ("a.dcm", "b/RS.dcm", "c/1_seg.dcm")]
    for path in labels:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(case.rs, path)
    assert [entry["label"] for entry in list_scans(tmp_path)] == list(
        map(str, [labels[0], labels[1].parent, labels[2]])
    )


def test_a_registration_knows_its_series(case, tmp_path):
    fixed, moving = read_scan(case.fixed), read_scan(case.moving)
    registration = Registration(fixed, moving, Displacement.read(case.field), None)
    registration.save_warped(tmp_path / "out.dcm", case.rs, labels=True)
    assert pydicom.dcmread(tmp_path / "out.dcm").PatientID == case.fixed_ids["PatientID"]
    with pytest.raises(InputError, match="drawn on another scan"):
        registration.warp_labels(tmp_path / "out.dcm")
    with pytest.raises(InputError, match="another patient id"):
        registration.warp_image(case.rd)


def test_training_knows_structures_by_name(phantom, save, tmp_path):
    image, both = save("scan.nii", phantom.fixed), drawn(phantom.fixed.grid, range(10, 16))
    files = [write_contours(tmp_path / f"{step}.dcm", dict(list(both.items())[::step]), **visit()) for step in (1, -1)]
    first, second = SubjectDataset([{"image": image, "label": str(one), "mask": str(one)} for one in files], 2).subjects
    assert len(first.organs) == 2 and first.organs.keys() == second.organs.keys()
    assert all(np.array_equal(points, second.organs[key]) for key, points in first.organs.items())


@pytest.mark.parametrize("kind", ["rs", "seg"])
def test_carried_structures_are_where_the_motion_takes_them(kind, case, written):
    to_moving = np.linalg.inv(RAS_TO_LPS @ GRID.affine) @ MOTION @ RAS_TO_LPS @ GRID.affine
    expected, margin = truth(apply_affine(to_moving, VOXELS))
    found = masks_of(written[kind], case.fixed)
    assert list(found) == ["Tube", "Rod é", "Marker", "Empty"]
    for name, mask in zip(found, expected, strict=False):
        assert (found[name] == mask)[margin > 0.3].all()
    assert LabelLayers.read(written[kind]).names[2].color == "#02141e"


def test_points_and_kinds_of_structures_are_carried(written):
    data = pydicom.dcmread(written["rs"])
    point = data.ROIContourSequence[2].ContourSequence[0].ContourData
    np.testing.assert_allclose(apply_affine(MOTION, np.array(point, float)), (1, 2, 3), atol=1e-3)
    assert data.RTROIObservationsSequence[0].RTROIInterpretedType == "ORGAN"


def test_highdicom_reads_the_seg_by_the_fixed_slices(case, written):
    import highdicom

    slices = sorted(map(pydicom.dcmread, case.fixed.iterdir()), key=lambda one: one.InstanceNumber)
    pixels = highdicom.seg.segread(written["seg"]).get_pixels_by_source_instance(
        [one.SOPInstanceUID for one in slices], segment_numbers=[1], assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(pixels[..., 0].T, masks_of(written["seg"], case.fixed)["Tube"])


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_other_kinds_of_seg_are_read(kind, case, tmp_path):
    import highdicom

    from monai_ext.io.dicom.derived import decoded_header, identity

    labels, code = np.random.default_rng(0).integers(0, 3, SHAPE, np.uint8), pydicom.sr.Code("1", "99X", "x")
    slices = sorted(map(decoded_header, case.fixed.iterdir()), key=lambda one: one.InstanceNumber)
    for one in slices:
        one.SliceThickness = 2
    pixels = labels.T if kind == "LABELMAP" else np.stack([labels.T == 1, labels.T == 2], -1) * 0.4 + 0.3
    segments = [highdicom.seg.SegmentDescription(key, f"s{key}", code, code, "MANUAL") for key in (1, 2)]
    highdicom.seg.Segmentation(slices, pixels, kind, segments, **identity()).save_as(tmp_path / "seg.dcm")
    found = read_labels(tmp_path / "seg.dcm")
    assert found.grid.matches(GRID) and np.array_equal(found.array, labels)


@pytest.mark.parametrize("kind", ["rtstruct", "seg"])
@pytest.mark.parametrize("scan", ["oblique", "enhanced", "tilted"])
def test_a_label_map_comes_back_from_dicom_on_any_series(scan, kind, command, save, tmp_path):
    rng, slant = np.random.default_rng(0), np.eye(4)
    slant[1, 2] = scan == "tilted"
    grid = Grid((9, 7, 6), random_grid(rng, (9, 7, 6)).affine @ slant)
    if scan == "enhanced":
        write_enhanced(tmp_path / "scan/file", blank(grid))
    else:
        write_series(tmp_path / "scan", blank(grid), levels=[0, 1, 2, 4, 6, 8] if scan == "tilted" else None)
    upright = read_grid(tmp_path / "scan")
    labels = Scan(rng.choice(np.array([0, 7, 300], np.int16), upright.shape), upright, "")
    Displacement(None, upright).save(tmp_path / "same.tfm")
    options = "--reference", tmp_path / "scan", "--dicom", kind, "--label_names", "7=liver"
    command("warp_labels", tmp_path / "same.tfm", save("labels.nii", labels), tmp_path / "out.dcm", *options)
    back = LabelLayers.read(tmp_path / "out.dcm", scan=read_scan(tmp_path / "scan"))
    assert [one.name for one in back.names.values()] == ["liver", "Label 300"]
    slices = read_scan(tmp_path / "scan").dicom.slices
    for plane in map(slices.plane, range(6)):
        found, expected = (one.resampled(plane, nearest=True) for one in (back.flattened(), labels))
        assert np.array_equal(found == 300, expected == 300) and np.array_equal(found == 0, expected == 0)


def test_a_dose_keeps_its_units_and_scaling_and_follows_the_motion(case, written):
    data = pydicom.dcmread(written["rd"])
    assert (data.DoseUnits, data.DoseType, data.DoseSummationType, data.DoseGridScaling) == (
        "GY",
        "PHYSICAL",
        "PLAN",
        1e-4,
    )
    expected = gray(apply_affine(MOTION @ RAS_TO_LPS @ GRID.affine, VOXELS))
    np.testing.assert_allclose(data.pixel_array.T * 1e-4, expected, atol=1e-3)
    assert read_grid(written["rd"]).matches(GRID)


def test_a_dose_with_uneven_absolute_offsets_and_an_overshoot_that_would_not_fit(case, tmp_path):
    heights, grid = np.array([-9, -7, -5, -1, 3, 5, 9.0]), GRID.box((0, 0, 0), (*SHAPE[:2], 7))
    values = (VOXELS[..., :7, 0] > 15) * (6.5535 + (heights - 9) / 10)
    dose = write_dose(tmp_path / "rd.dcm", grid, values, np.uint16, offsets=heights, **case.fixed_ids)
    np.testing.assert_allclose(read_scan(dose).array[-1, 0], 6.5535 + np.arange(-18, 1, 2) / 10, atol=1e-4)
    shift = Displacement(None, GRID, rigid(shift=(0.5, 0, 0)))
    shift.save_warped(tmp_path / "out.dcm", dose, reference=case.fixed, interpolation="cubic")
    expected = shift.warp_image(dose, interpolation="cubic")
    assert expected.max() > 7
    np.testing.assert_allclose(read_scan(tmp_path / "out.dcm").array, expected.clip(0), atol=1e-4)


@pytest.mark.parametrize("name", ["out.dcm", "out.nii"])
def test_a_dose_reaches_another_patient_only_on_request(name, case, command, tmp_path):
    words = "warp_image", case.field, case.rd, tmp_path / name, "--reference", case.fixed
    with pytest.raises(SystemExit, match="another patient id") as refusal:
        command(*words)
    assert "Zyxwv" not in str(refusal.value) and not (tmp_path / name).exists()
    command(*words, "--across_patients")
    assert read_scan(tmp_path / name).array.mean() == pytest.approx(30, abs=2)


def test_each_object_is_new_and_the_fixed_patients_alone(case, written):
    own, theirs = [], [pydicom.dcmread(path) for path in (case.rs, case.rd, *case.moving.iterdir())]
    secrets = {"Zyxwv", theirs[1].ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID}
    secrets |= {one.get(key) for one in theirs for key in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")}
    for path in written.values():
        data = pydicom.dcmread(path)
        assert all(data.get(key) == value for key, value in case.fixed_ids.items() if key != "SpecificCharacterSet")
        assert data.ContentQualification == "RESEARCH" and "Derived" in data.SeriesDescription
        assert not any(secret.encode() in path.read_bytes() for secret in secrets)
        own += [data.SOPInstanceUID, data.SeriesInstanceUID]
    assert len(set(own)) == 10


@needs("dciodvfy")
def test_each_object_conforms(case, written, tmp_path):
    # dciodvfy crashes on any file with 32-bit pixels.
    dose = write_dose(tmp_path / "16.dcm", GRID, np.ones(SHAPE), np.uint16, **case.fixed_ids)
    Displacement.read(case.field).save_warped(tmp_path / "rd.dcm", dose, reference=case.fixed)
    for path in (written | {"rd": tmp_path / "rd.dcm"}).values():
        report = run("dciodvfy", path)
        assert "Error" not in report and re.search(
            r"^(RTDose|RTStructureSet|Segmentation|\w*Registration)$", report, re.M
        ), report


@needs("plastimatch")
def test_plastimatch_reads_the_structures_and_the_dose(case, written, save, tmp_path):
    fixed = save("fixed.nii", blank())
    run("plastimatch", "convert", "--input", written["rs"], "--fixed", fixed, "--output-prefix", tmp_path / "masks")
    assert dice(read_scan(tmp_path / "masks/Tube.mha").array > 0, masks_of(written["seg"], case.fixed)["Tube"]) > 0.99
    run("plastimatch", "convert", "--input", written["rd"], "--output-dose-img", tmp_path / "dose.mha")
    theirs = read_scan(tmp_path / "dose.mha")
    assert theirs.grid.matches(GRID)
    np.testing.assert_allclose(theirs.array, read_scan(written["rd"]).array, rtol=1e-5)


@needs("plastimatch")
def test_the_registration_that_plastimatch_writes_is_read(case, tmp_path):
    sitk.WriteTransform(sitk.AffineTransform(MOTION[:3, :3].ravel(), MOTION[:3, 3]), tmp_path / "motion.txt")
    series = "--fixed-rcs", case.fixed, "--moving-rcs", case.moving
    said = run(
        "plastimatch", "xf-convert", "--input", tmp_path / "motion.txt", "--output-dicom", tmp_path / "reg", *series
    )
    assert (tmp_path / "reg").exists(), said
    np.testing.assert_allclose(Displacement.read(tmp_path / "reg").affine, MOTION, atol=1e-4)


def test_registrations_point_the_way_that_the_standard_says_and_come_back(case, written):
    moving = pydicom.dcmread(written["spatial"]).RegistrationSequence[1]
    matrix = moving.MatrixRegistrationSequence[0].MatrixSequence[0]
    assert moving.FrameOfReferenceUID == case.moving_ids["FrameOfReferenceUID"]
    assert matrix.FrameOfReferenceTransformationMatrixType == "RIGID"
    np.testing.assert_allclose(
        np.reshape(matrix.FrameOfReferenceTransformationMatrix, (4, 4)) @ MOTION, np.eye(4), atol=1e-6
    )
    np.testing.assert_allclose(Displacement.read(written["spatial"]).affine, MOTION, atol=1e-6)
    stored = (
        pydicom.dcmread(written["deformable"]).DeformableRegistrationSequence[0].DeformableRegistrationGridSequence[0]
    )
    by_itk = sitk.GetArrayFromImage(sitk.ReadImage(case.field))
    np.testing.assert_allclose(np.frombuffer(stored.VectorGridData, "<f4"), by_itk.ravel(), atol=1e-5)
    torch.testing.assert_close(Displacement.read(written["deformable"]).field, Displacement.read(case.field).field)


def test_the_matrices_before_and_after_a_deformation_are_applied(tmp_path):
    grid, before, after = (
        GRID.moved(rigid((10, 20, 30))),
        MOTION,
        rigid((9, 0, -7), (3, 2, 1)) @ np.diag([1.2, 1, 0.9, 1]),
    )
    vectors = np.random.default_rng(0).normal(size=(*SHAPE, 3)).astype(np.float32)
    stored = item(
        ImagePositionPatient=position(grid, 0), ImageOrientationPatient=orientation(grid), GridDimensions=list(SHAPE)
    )
    stored.GridResolution, stored.VectorGridData = grid.spacing.tolist(), vectors.transpose(2, 1, 0, 3).tobytes()
    side = item(DeformableRegistrationGridSequence=[stored], SourceFrameOfReferenceUID="1.2")
    for when, matrix in (("Pre", before), ("Post", after)):
        one = item(FrameOfReferenceTransformationMatrix=matrix.round(8).ravel().tolist())
        setattr(side, f"{when}DeformationMatrixRegistrationSequence", [one])
    path = save(tmp_path / "reg", uid.DeformableSpatialRegistrationStorage, DeformableRegistrationSequence=[side])
    points = apply_affine(RAS_TO_LPS @ grid.affine, VOXELS.reshape(-1, 3))
    expected = apply_affine(after, apply_affine(before, points) + vectors.reshape(-1, 3))
    np.testing.assert_allclose(Displacement.read(path).map_points(points), expected, atol=2e-3)


def test_refusals_name_their_cause_and_leave_no_file(case, written, command, tmp_path):
    out, fixed, slice_ = tmp_path / "out.dcm", ("--reference", case.fixed), next(case.fixed.iterdir())
    (kept := tmp_path / "slice.dcm").write_bytes(slice_.read_bytes())
    for cause, *words in (
        ("needs the series", "warp_labels", case.field, case.rs, out),
        ("needs both series", "export", case.field, out, *fixed),
        ("written by export", "invert", case.field, out),
        ("only an RTDOSE and labels", "warp_image", case.field, case.moving, out, *fixed),
        ("holds structures, not a scan", "warp_image", case.field, case.rs, out, *fixed),
        ("drawn on another scan", "warp_labels", case.field, case.rs, out, *fixed, "--scan", case.fixed),
        ("is the direction right", "warp_labels", written["spatial"], case.rs, out, "--reference", case.moving),
        ("is the direction right", "warp_labels", written["spatial"], written["rs"], out, *fixed),
        ("not the moving one", "compose", written["deformable"], written["spatial"], "--output", tmp_path / "a.nii"),
        ("would be overwritten", "warp_labels", case.field, case.rs, kept, *fixed),
    ):
        with pytest.raises(SystemExit, match=cause):
            command(*words)
    assert list(tmp_path.iterdir()) == [kept] and kept.read_bytes() == slice_.read_bytes()


def test_the_inverse_takes_structures_back(case, written, command, tmp_path):
    command(
        "warp_labels", written["spatial"], written["rs"], tmp_path / "back.dcm", "--inverse", "--reference", case.moving
    )
    assert dice(masks_of(tmp_path / "back.dcm", case.moving)["Tube"], truth(VOXELS)[0][0]) > 0.93


@needs_data
def test_a_real_seg_equals_its_label_map():
    ours, theirs = (read_labels(DATA / "formats/liver_seg" / name) for name in ("liver.dcm", "liver_seg.nrrd"))
    assert ours.grid.matches(theirs.grid) and np.array_equal(ours.array, theirs.array)
