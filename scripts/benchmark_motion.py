"""Measure `motion_correct` on real scans that are moved by known amounts; docs/jobs.md has the method and results."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from benchmark_follow_up import random_motion, read_at, voxel_places
from nibabel.affines import apply_affine
from scipy import ndimage

import monai_ext
from monai_ext.fields import resize
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_scan, read_volumes
from monai_ext.io.nifti import write_nifti


def diffusion(data: Path) -> list[Scan]:
    """The three real b-values, twice each."""
    return 2 * read_volumes(data / "prostate_one_visit/dwi_dicom").scans


def uptake(root: Path, number: int) -> list[Scan]:
    """Each organ takes up contrast at its own rate, to as much as four times its brightness, and so does the rest."""
    image = sorted(root.glob("images/*.nii.gz"))[number]
    scan, labels, rng = read_scan(image), read_scan(root / "labels" / image.name).array, np.random.default_rng(0)
    ids = labels.astype(int) % 16
    peaks, delays = rng.uniform(1, 3, 16), rng.uniform(1, 4, 16)
    peaks[0] = 0.3
    gains = (1 + (peaks * time / delays * np.exp(1 - time / delays))[ids] for time in range(5))
    return [replace(scan, array=(scan.array - scan.array.min()) * ndimage.gaussian_filter(one, 0.6)) for one in gains]


SERIES: dict[str, Callable[[Path], list[Scan]]] = {
    "diffusion": diffusion,
    "brain": lambda data: uptake(data / "brain", 0),
    "prostate": lambda data: uptake(data / "prostate/scans", 4),
    "abdomen_mr": lambda data: uptake(data / "abdomen_mr/scans", 0),
    "abdomen_ct": lambda data: uptake(data / "abdomen_ct/aligned", 0),
    "heart": lambda data: uptake(data / "heart", 0),
}


def acquired(scans: list[Scan], motions: list[np.ndarray]) -> list[Scan]:
    """Each scan after its motion, with noise. Voxels under 1.2 mm are averaged to 2.5 x 2.5 x 4 mm after the motion."""
    rng, first = np.random.default_rng(1), scans[0].grid
    # The series is cut from the middle of the scans, so that real tissue moves in from beyond its edge.
    margin = np.minimum(np.ceil(6 / first.spacing), np.array(first.shape) // 6).astype(int)
    grid = fine = first.box(margin, first.shape - margin)
    if fine.spacing.max() < 1.2:
        grid = fine.resized(np.round(fine.spacing * fine.shape / [2.5, 2.5, 4]).astype(int).tolist())
    volumes = []
    for scan, motion in zip(scans, motions, strict=True):
        values = read_at(scan, apply_affine(np.linalg.inv(motion), voxel_places(fine)), 3 if grid is fine else 1)
        values = resize(torch.from_numpy(values), grid.shape).numpy()
        volumes.append(Scan(abs(values + rng.normal(0, 0.03 * values.mean(), grid.shape)), grid, scan.name))
    return volumes


def recovered(volumes: list[Scan], motions: list[np.ndarray], deformable: bool) -> Iterator[float]:
    """For each volume but the first, the mean error throughout the body, in millimeters."""
    first = volumes[0]
    points = voxel_places(first.grid)[first.array > first.array.mean()][::7]
    with tempfile.TemporaryDirectory() as scratch:
        write_nifti(Path(scratch, "series.nii"), (one.array for one in volumes), "f4", first.grid, [len(volumes)])
        rows = monai_ext.motion_correct(Path(scratch, "series.nii"), Path(scratch, "out"), deformable=deformable)
        for row, motion in list(zip(rows, motions, strict=True))[1:]:
            if not row["used"]:
                print(f"Volume {row['volume']} is {row['verdict']}: {row['note']}")
            file = Path(scratch, f"out/volumes/{row['volume']}", "displacement.nii.gz" if deformable else "affine.tfm")
            found = monai_ext.Displacement.read(file).map_points(apply_affine(RAS_TO_LPS, points))
            yield np.linalg.norm(apply_affine(np.linalg.inv(motion) @ RAS_TO_LPS, found) - points, axis=1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    parser.add_argument("--deformable", action="store_true")
    options = parser.parse_args()
    for name in options.series:
        scans, rng = SERIES[name](options.data), np.random.default_rng(0)
        motions = [np.eye(4), *(random_motion(rng, scans[0].grid.center, 1.5, 2) for _ in scans[1:])]
        volumes = acquired(scans, motions)
        errors = np.round(list(recovered(volumes, motions, options.deformable)), 2)
        print(f"{name}, voxels of {volumes[0].grid.spacing.round(1)} mm: mean errors {errors} mm", flush=True)


if __name__ == "__main__":
    main()
