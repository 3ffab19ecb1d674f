"""The figures of docs/dicom.md: the real samples against dcm2niix, plastimatch, dciodvfy and SimpleITK.

python scripts/check_dicom.py DATA/formats [geometry] [speed] [radiotherapy]
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from nibabel.affines import apply_affine
from scipy import ndimage

from monai_ext.commands.export import export
from monai_ext.commands.warp_image import warp_image
from monai_ext.commands.warp_labels import warp_labels
from monai_ext.geometry import RAS_TO_LPS, Grid
from monai_ext.io import Displacement, read_grid, read_scan, read_volumes
from monai_ext.io.itk_images import geometry, without_warnings

_LEAST_ML = 10


def run(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def check_geometry(data: Path, work: Path) -> None:
    for name in ("enhanced_mr/t1", "enhanced_mr/fmri", "sarcoma/t2/image", "sarcoma/pet/image"):
        run("dcm2niix", "-w", 1, "-f", "converted", "-o", work, data / name)
        pairs = list(zip(read_volumes(data / name).scans, read_volumes(work / "converted.nii").scans, strict=True))
        values = max(np.abs(a.resampled(b.grid, nearest=True) - b.array.astype(float)).max() for a, b in pairs)
        ours, theirs = (scan.grid.canonical() for scan in pairs[0])
        ends = [[0, 0, 0], np.subtract(ours.shape, 1)]
        places = np.abs(apply_affine(ours.affine, ends) - apply_affine(theirs.affine, ends)).max()
        print(f"{name}: values within {values:.2g}, corners within {places:.2g} mm of dcm2niix")

    scan, errors = read_scan(data / "ct_tilted_uneven"), []
    for header in map(pydicom.dcmread, sorted((data / "ct_tilted_uneven").iterdir())):
        steps = np.reshape(header.ImageOrientationPatient, (2, 3)) * np.array(header.PixelSpacing)[::-1, None]
        places = np.argwhere(np.ones((header.Columns, header.Rows))) @ steps + header.ImagePositionPatient
        voxels = apply_affine(np.linalg.inv(RAS_TO_LPS @ scan.grid.affine), places)
        found = ndimage.map_coordinates(scan.array, voxels.T, order=1, mode="nearest")
        errors.append(np.abs(found - header.pixel_array.T.ravel()).mean())
    print(f"tilted CT on {scan.grid.shape}: {np.mean(errors):.1f} HU from its pixels; worst slice {max(errors):.1f}")


def check_speed(data: Path, work: Path) -> None:
    """On 300 slices, each with the header and pixels of one real CT slice, and on the real PET."""
    header = pydicom.dcmread(data / "liver_seg/ct-3slice/01.dcm")
    (work / "ct").mkdir()
    for index in range(300):
        header.SOPInstanceUID, header.InstanceNumber = pydicom.uid.generate_uid(), index + 1
        header.ImagePositionPatient = [0, 0, index]
        header.save_as(work / f"ct/{index}.dcm")
    for folder in (work / "ct", data / "sarcoma/pet/image"):
        seconds = []
        for _ in range(7):
            start = time.process_time()
            with without_warnings():
                sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
            middle = time.process_time()
            shape = read_scan(folder).grid.shape
            seconds.append((middle - start, time.process_time() - middle))
        print("{}: SimpleITK {:.2f} s, ours {:.2f} s of CPU time".format(shape, *np.median(seconds, 0)))


def transforms(grid: Grid, work: Path) -> Iterator[Path]:
    """A turn by 6 degrees with a shift, and the same with waves of 4 mm on top."""
    center = (RAS_TO_LPS[:3, :3] @ grid.center).tolist()
    rigid = sitk.Euler3DTransform(center, *np.radians([2, -3, 5]).tolist(), (4.3, -6.1, 5.2))
    sitk.WriteTransform(sitk.AffineTransform(rigid.GetMatrix(), rigid.GetTranslation(), center), work / "rigid.tfm")
    field = sitk.TransformToDisplacementField(rigid, sitk.sitkVectorFloat32, grid.shape, *geometry(grid))
    sitk.WriteImage(field, work / "rigid.mha")  # plastimatch resamples structures only through a field.
    yield work / "rigid.tfm"
    places = sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat32, grid.shape, *geometry(grid)))
    wavy = sitk.GetImageFromArray(sitk.GetArrayFromImage(field) + 4 * np.sin(np.roll(places, 1, -1) / 30), True)
    wavy.CopyInformation(field)
    sitk.WriteImage(wavy, work / "wavy.mha")
    yield work / "wavy.mha"


def masks(folder: Path) -> dict[str, np.ndarray]:
    return {path.stem: read_scan(path).array > 0 for path in sorted(folder.glob("*.mha"))}


def report_dice(title: str, ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> None:
    dice = {key: 2 * (ours[key] & mask).sum() / (ours[key].sum() + mask.sum()) for key, mask in theirs.items()}
    print(f"  Dice {title}:", ", ".join(f"{key} {value:.3f}" for key, value in dice.items()))


def report_conformance(path: Path) -> None:
    data = pydicom.dcmread(path)
    if data.get("BitsAllocated") == 32:  # dciodvfy crashes on these, so it gets a copy with 16 bits.
        data.PixelData = (data.pixel_array >> 16).astype("<u2").tobytes()
        data.BitsAllocated, data.BitsStored, data.HighBit = 16, 16, 15
        data.save_as(path)
    errors = {line for line in run("dciodvfy", path).splitlines() if line.startswith("Error") or "Assertion" in line}
    print(f"  {data.SOPClassUID.name}: {len(errors)} errors from dciodvfy", *errors, sep="\n    ")


def check_radiotherapy(data: Path, work: Path) -> None:
    """The breast plan comes without its CT, so plastimatch makes one with that scan's voxel size."""
    ct = {"dim": "448 320 98", "spacing": "1.074219 1.074219 3", "origin": "-228.809 -427.320 -122.44"}
    run("plastimatch", "synth", *(f"--{key}={value}" for key, value in ct.items()), "--output-dicom", work / "ct",
        "--patient-id", "id")  # fmt: skip
    for fixed, structures, dose in (
        (data / "sarcoma/t2/image", data / "sarcoma/t2/mask/1-1.dcm", None),
        (data / "sarcoma/pet/image", data / "sarcoma/pet/mask/1-1.dcm", None),
        (work / "ct", data / "breast_plan/rtss.dcm", data / "breast_plan/rtdose.dcm"),
    ):
        for field in transforms(read_grid(fixed), work):
            print(structures.relative_to(data), field.stem)
            with tempfile.TemporaryDirectory(dir=work) as folder:
                compare(field, fixed, structures, dose, Path(folder))


def compare(field: Path, fixed: Path, structures: Path, dose: Path | None, work: Path) -> None:
    """plastimatch fills the contours on the scan's grid and carries them, and reads what the product wrote."""
    grid, scan = read_grid(fixed), work / "fixed.mha"
    Displacement(None, grid).save_warped(scan, fixed)
    on_fixed = "--fixed", scan, "--xor-contours"
    through = "--xf", field.with_suffix(".mha"), *on_fixed
    run("plastimatch", "convert", "--input", structures, "--output-prefix", work / "filled", *on_fixed)
    large = [key for key, mask in masks(work / "filled").items() if mask.sum() * grid.spacing.prod() > 1000 * _LEAST_ML]
    for key in large:  # One at a time, since in one image they would lose an oblique scan's directions.
        files = "--input", work / f"filled/{key}.mha", "--output-img", work / f"theirs/{key}.mha"
        run("plastimatch", "warp", *files, "--interpolation", "nn", *through)
    theirs = masks(work / "theirs")
    for name, drawn_on in (("with_scan", str(scan)), ("alone", None)):
        warp_labels(str(field), str(structures), str(work / "rs.dcm"), reference=str(fixed), scan=drawn_on)
        run("plastimatch", "convert", "--input", work / "rs.dcm", "--output-prefix", work / name, *on_fixed)
        ours = masks(work / name)
        report_dice(name, ours, theirs)
    if np.allclose(grid.affine[:2, 2], 0):  # On a grid of its own choice, plastimatch fills only axial contours.
        run("plastimatch", "warp", "--input", structures, "--output-prefix", work / "direct", *through)
        report_dice(
            "alone, against its own grid",
            ours,
            {key: mask for key, mask in masks(work / "direct").items() if key in large},
        )
    warp_labels(str(field), str(structures), str(work / "seg.dcm"), reference=str(fixed), dicom="seg")
    export(str(field), str(work / "reg.dcm"), reference=str(fixed), moving=str(dose or fixed))
    if dose:
        warp_image(str(field), str(dose), str(work / "rd.dcm"), reference=str(fixed))
        run("plastimatch", "warp", "--input", dose, "--output-dose-img", work / "theirs.mha", *through)
        run("plastimatch", "convert", "--input", work / "rd.dcm", "--output-dose-img", work / "ours.mha")
        here, there = (read_scan(work / name).array for name in ("ours.mha", "theirs.mha"))
        changes = {key: 100 * (here[ours[key]].mean() / there[theirs[key]].mean() - 1) for key in large}
        print("  mean dose:", ", ".join(f"{key} {value:+.2f} %" for key, value in changes.items()))
    for path in sorted(work.glob("*.dcm")):
        report_conformance(path)


def main() -> None:
    checks = {"geometry": check_geometry, "speed": check_speed, "radiotherapy": check_radiotherapy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", default=list(checks))
    options = parser.parse_args()
    for name in options.checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](options.data, Path(folder))


if __name__ == "__main__":
    main()
