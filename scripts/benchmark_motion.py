"""Measure `motion_correct` on real scans that are moved by known amounts; docs/jobs.md has the method and results."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmark_follow_up import random_motion, read_at, voxel_places
from nibabel.affines import apply_affine
from scipy import ndimage

import monai_ext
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
    "prostate": lambda data: uptake(data / "prostate/scans", 4),
    "abdomen_mr": lambda data: uptake(data / "abdomen_mr/scans", 0),
    "abdomen_ct": lambda data: uptake(data / "abdomen_ct/aligned", 0),
    "heart": lambda data: uptake(data / "heart", 0),
}


def recovered(scans: list[Scan], motions: list[np.ndarray], deformable: bool) -> Iterator[np.ndarray]:
    """For each volume but the first, the `(N, 3)` errors throughout the body, in RAS millimeters."""
    rng, first = np.random.default_rng(1), scans[0]
    # The series is cut from the middle of the scans, so that real tissue moves in from beyond its edge.
    margin = np.minimum(np.ceil(6 / first.grid.spacing), np.array(first.grid.shape) // 6).astype(int)
    grid = first.grid.box(margin, first.grid.shape - margin)
    places = voxel_places(grid)
    volumes = [read_at(one, apply_affine(np.linalg.inv(m), places), 3) for one, m in zip(scans, motions, strict=True)]
    points = places[volumes[0] > volumes[0].mean()][::7]
    noisy = [abs(one + rng.normal(0, 0.03 * one.mean(), one.shape)) for one in volumes]
    with tempfile.TemporaryDirectory() as scratch:
        write_nifti(Path(scratch, "series.nii"), noisy, "f4", grid, [len(noisy)])
        rows = monai_ext.motion_correct(Path(scratch, "series.nii"), Path(scratch, "out"), deformable=deformable)
        for row, motion in list(zip(rows, motions, strict=True))[1:]:
            if not row["used"]:
                print(f"Volume {row['volume']} is {row['verdict']}: {row['note']}")
            file = Path(scratch, f"out/volumes/{row['volume']}", "displacement.nii.gz" if deformable else "affine.tfm")
            found = monai_ext.Displacement.read(file).map_points(apply_affine(RAS_TO_LPS, points))
            yield apply_affine(np.linalg.inv(motion) @ RAS_TO_LPS, found) - points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    parser.add_argument("--deformable", action="store_true")
    options = parser.parse_args()
    for name in options.series:
        scans, rng = SERIES[name](options.data), np.random.default_rng(0)
        motions = [np.eye(4), *(random_motion(rng, scans[0].grid.center, 1.5, 2) for _ in scans[1:])]
        errors = [np.linalg.norm(one, axis=1).mean() for one in recovered(scans, motions, options.deformable)]
        print(
            f"{name}, voxels of {scans[0].grid.spacing.round(1)} mm: mean errors {np.round(errors, 2)} mm", flush=True
        )


if __name__ == "__main__":
    main()
