"""Measure `follow_up` on simulated visits of real scans; docs/jobs.md has the method and the results."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import monai_ext
from monai_ext.geometry import Grid, Scan
from monai_ext.io import read_scan
from monai_ext.io.nifti import write_image
from monai_ext.io.tables import write_table

GROWTHS = (-40, 0, 50, 100)
ORGANS = {"prostate": 1, "abdomen_mr": 1, "abdomen_ct": 6}
"""The label that gets the lesion: the gland, or the liver."""


def random_motion(rng: np.random.Generator, center: np.ndarray, degrees: float, millimeters: float) -> np.ndarray:
    """A 4x4 rigid motion about `center`, with these deviations along each axis."""
    turn = Rotation.from_rotvec(rng.normal(0, degrees, 3), degrees=True).as_matrix()
    return np.asarray(from_matvec(turn, center - turn @ center + rng.normal(0, millimeters, 3)))


def voxel_places(grid: Grid) -> np.ndarray:
    """Return `(I, J, K, 3)` in RAS millimeters."""
    return np.asarray(apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1)))


def read_at(scan: Scan, places: np.ndarray, order: int = 1) -> np.ndarray:
    """The values at `(..., 3)` places in RAS millimeters; the edge's value continues."""
    voxels = np.moveaxis(apply_affine(np.linalg.inv(scan.grid.affine), places), -1, 0)
    return np.asarray(ndimage.map_coordinates(scan.array.astype("f4"), voxels, order=order, mode="nearest"))


@dataclass(frozen=True)
class Day:
    """How the patient lies at one visit, and the round lesion, which has grown to `ratio` times its volume."""

    center: np.ndarray
    radius: float
    ratio: float
    motion: np.ndarray
    bending: float
    pushes: bool

    def offsets(self, places: np.ndarray) -> np.ndarray:
        """From the lesion's center. The bending shears along each axis in turn, so it keeps every volume."""
        offsets = apply_affine(self.motion, places) - self.center
        for axis in range(3):
            offsets[..., axis] += self.bending * np.sin(offsets[..., axis - 1] / 16 + axis)
        return np.asarray(offsets)

    def scanned(self, scan: Scan, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The anatomy on `grid`, and the lesion's share in each voxel."""
        places = voxel_places(grid)
        offsets = self.offsets(places)
        distance, radius = np.linalg.norm(offsets, axis=-1), self.radius * np.cbrt(self.ratio)
        if self.pushes:
            offsets *= np.cbrt(1 + (radius / np.maximum(distance, radius)) ** 3 * (1 / self.ratio - 1))[..., None]
        share, near = np.zeros(grid.shape), distance < radius + grid.spacing.max() * 1.5
        within = ((np.indices((5, 5, 5)).reshape(3, -1).T - 2) / 5) @ grid.affine[:3, :3].T
        share[near] = (np.linalg.norm(self.offsets(places[near][:, None] + within), axis=-1) < radius).mean(1)
        return read_at(scan, offsets + self.center), share


def subjects(data: Path, cohort: str, split: str) -> Iterator[tuple[str, Scan, Scan | None, np.ndarray]]:
    """Each one's name, image, real or made-up ADC map, and a place deep within the organ."""
    if cohort == "prostate_one_visit":
        image = read_scan(data / cohort / "t2_axial_dicom")
        yield cohort, image, read_scan(data / cohort / "adc.nii.gz"), image.grid.center
        return
    for name in json.loads((data / cohort / "split.json").read_text())[split]:
        image, labels = (read_scan(data / cohort / f"scans/{kind}/{name}.nii.gz") for kind in ("images", "labels"))
        depth = ndimage.distance_transform_edt(labels.array == ORGANS[cohort], labels.grid.spacing)
        center = apply_affine(labels.grid.affine, np.unravel_index(depth.argmax(), depth.shape))
        level = image.array / np.median(image.array[depth > 0])
        adc = 1400 * np.interp(level, [0, 0.5, 1, 1.5, 2, 3], [0, 0.75, 1, 1.3, 0.5, 0.3])  # Fat is dark in ADC.
        yield name, image, replace(image, array=adc) if cohort == "prostate" else None, center


def write_visit(stem: Path, image: Scan, adc: Scan | None, day: Day, rng: np.random.Generator) -> dict[str, Any]:
    """Return the table's cells, and the medians of the map within the true outline."""
    values, share = day.scanned(image, image.grid)
    is_ct, level = image.array.min() < -100, np.median(values[share > 0])
    values = values * (1 - share) + share * (level - 60 if is_ct else 0.4 * values)
    shading = 1 + (voxel_places(image.grid) - day.center) @ rng.normal(0, 0.001, 3)
    values += rng.normal(0, 8 if is_ct else 0.04 * level, values.shape)
    write_image(
        Path(f"{stem}.nii.gz"), (values if is_ct else values * shading * rng.uniform(0.7, 1.4)).astype("f4"), image.grid
    )
    cells: dict[str, Any] = {"image": f"{stem.name}.nii.gz"}
    if not day.bending:
        cells["label"] = f"{stem.name}_label.nii.gz"
        write_image(stem.with_name(cells["label"]), (share > 0.5).astype("u1"), image.grid)
    if adc:
        grid = adc.grid.resized(np.round(adc.grid.spacing * adc.grid.shape / [2, 2, 3]).astype(int).tolist())
        values, own_share = day.scanned(adc, grid)
        cells["drawn"] = rng.uniform(650, 1000)
        values = values * (1 - own_share) + own_share * cells["drawn"] + rng.normal(0, 40, grid.shape)
        cells["truth"] = np.median(read_at(Scan(values, grid, ""), voxel_places(image.grid)[share > 0.5], 0))
        cells["map_ADC"] = f"{stem.name}_adc.nii.gz"
        write_image(
            stem.with_name(cells["map_ADC"]), values.astype("f4"), grid.moved(random_motion(rng, day.center, 1, 2))
        )
    return cells


def measure(options: argparse.Namespace, folder: Path) -> None:
    rng, rows, truths = np.random.default_rng(0), [], []
    for name, image, adc, center in list(subjects(options.data, options.cohort, options.split))[: options.subjects]:
        center = center + rng.uniform(-2, 2, 3)
        for visit, growth in enumerate((0, *options.growths)):
            motion = random_motion(rng, center, 3, 3) if visit else np.eye(4)
            day = Day(center, options.diameter / 2, 1 + growth / 100, motion, 1.5 * bool(visit), not options.invading)
            cells = write_visit(folder / f"{name}_{visit}", image, adc, day, rng)
            truths.append((growth, cells.pop("truth", np.nan), cells.pop("drawn", np.nan)))
            rows.append({"patient": name, "visit": visit} | cells)
    write_table(folder / "visits.csv", rows)
    found = monai_ext.follow_up(folder / "visits.csv", folder / "result", bundle=options.bundle)
    growths, medians, drawn = np.array(truths).T
    changes, adc_found = (np.array([row.get(key) for row in found], float) for key in ("change_percent", "median_ADC"))
    for growth in options.growths:
        own = changes[(growths == growth) & [row["outline"] != "given" for row in found]]
        within = np.count_nonzero(abs(own - growth) <= 8 + abs(growth) / 10)
        print(
            f"{growth} %: mean {own.mean():.1f}, {own.min():.0f} to {own.max():.0f}; {within} of {len(own)} on target"
        )
    for title, truth in (("within the true outline", medians), ("drawn", drawn)) if np.isfinite(drawn).any() else ():
        errors = 100 * abs(adc_found / truth - 1)
        print(
            f"Median ADC against that {title}: {errors.mean():.1f} % off, at most {errors.max():.1f}; "
            f"{np.count_nonzero(errors <= 5)} of {len(errors)} on target"
        )
    for row in found:
        if row["verdict"] != "plausible":
            print(f"{row['patient']}, visit {row['visit']}, is {row['verdict']}: {row['note']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cohort", choices=[*ORGANS, "prostate_one_visit"], default="prostate")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--subjects", type=int, help="at most this many")
    parser.add_argument("--bundle", default="general")
    parser.add_argument("--diameter", type=float, default=10.0, help="of the lesion, in millimeters")
    parser.add_argument("--growths", type=int, nargs="+", default=GROWTHS, help="in per cent")
    parser.add_argument("--invading", action="store_true", help="the lesion replaces tissue instead of pushing it")
    parser.add_argument("--keep", type=Path, help="a folder for the visits and the result")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        measure(options, folder)


if __name__ == "__main__":
    main()
