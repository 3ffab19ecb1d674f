"""Measure the bundles on real scans that are altered as users' scans are; docs/benchmarks.md has the results."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from benchmark import cases
from monai.transforms import LoadImage
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation

from monai_ext import Displacement, Registrar
from monai_ext.data import PairInputs, VisitMotion
from monai_ext.fields.simulation import growth_field
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_scan
from monai_ext.results import score_registration
from monai_ext.transforms import RandFollowUp

Change = Callable[[Scan, Scan, int], tuple[Scan, Scan]]
"""Alters an image and its labels; the number is 0 for the fixed side and 1 for the moving one."""


def labels_of(image: Path) -> Scan:
    return read_scan(image.parent.with_name("labels") / image.name)


def unchanged(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    return image, labels


def full_range(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    """Air, bone, a table, and padding outside a round field of view."""
    margin = 30
    values = np.pad(image.array.astype(np.float32), [(margin, margin)] * 2 + [(0, 0)], constant_values=-125)
    noise = np.random.default_rng(side).normal(0, 15, values.shape)
    values = np.where(values <= -125, noise - 1000, np.where(values >= 275, 900 + 10 * noise, values))
    i, j = np.indices(values.shape[:2])
    curve = j - ((i - len(values) / 2) / 30) ** 2
    values[(abs(curve - 12) < 1.5) | (abs(curve - 22) < 1)] = 400
    values[np.hypot(i - len(values) / 2, j - values.shape[1] / 2) > 0.5 * len(values)] = -3024
    grid = image.grid.box((-margin, -margin, 0), np.add(image.grid.shape, (margin, margin, 0)))
    return Scan(values, grid, image.name), labels


def half_coverage(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    """The fixed scan keeps half its slices, around its labels."""
    if side:
        return image, labels
    depth = image.grid.shape[2]
    start = int(np.clip(ndimage.center_of_mass(labels.array > 0)[2] - depth / 4, 0, depth / 2))
    grid = image.grid.box((0, 0, start), (*image.grid.shape[:2], start + depth // 2))
    first, second = (Scan(scan.array[..., start : start + depth // 2], grid, scan.name) for scan in (image, labels))
    return first, second


def off_center(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    """The anatomy moves 40 mm within the scan, sideways or backward; its edge is mirrored into the gap."""
    shift = np.eye(3)[side] * round(40 / image.grid.spacing[side]) * (-1) ** side
    first, second = (
        replace(one, array=ndimage.shift(one.array, shift, order=0, mode="mirror")) for one in (image, labels)
    )
    return first, second


def _body(is_tissue: np.ndarray) -> np.ndarray:
    slices = [ndimage.binary_fill_holes(ndimage.binary_closing(plane, iterations=3)) for plane in is_tissue.T]
    return np.stack(slices).T


def inverted(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    """Inside the moving body, bright tissue turns dark."""
    top = np.percentile(image.array, 99.5)
    values = (top - image.array).clip(0) * _body(image.array > 0.05 * top)
    return replace(image, array=values) if side else image, labels


def like_t1(image: Scan, labels: Scan, side: int) -> tuple[Scan, Scan]:
    """The moving CT gets bright fat, dark bone and vessels, a liver brighter than the spleen, shading and noise."""
    values = np.interp(image.array, [-125, -110, -70, 0, 60, 150, 275], [0, 950, 900, 300, 380, 330, 120])
    for label, gain in {1: 0.9, 2: 0.8, 3: 0.8, 6: 1.5, 8: 0.4, 9: 0.5, 10: 0.6, 11: 1.4}.items():
        values[labels.array == label] *= gain
    values = ndimage.gaussian_filter(values, 2 / image.grid.spacing) * np.linspace(0.8, 1.2, values.shape[1])[:, None]
    values = abs(values + np.random.default_rng(0).normal(0, 12, values.shape))
    return replace(image, array=values) if side else image, labels


def mean_dice(registrar: Registrar, data: Path, row: str, change: Change, scored_on: Change | None = None) -> float:
    scores = []
    for case in cases(data, row, "validation"):
        sides = [(read_scan(path), labels_of(path), side) for side, path in enumerate((case.fixed, case.moving))]
        (fixed, truth), (moving, labels) = (change(*side) for side in sides)
        truth = scored_on(*sides[0])[1] if scored_on else truth
        warped = registrar(fixed, moving).displacement.on(truth.grid).warp_labels(labels)
        masks = [(truth.array == label, warped == label) for label in np.intersect1d(truth.array, labels.array)[1:]]
        scores.append(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]))
    return 100 * float(np.mean(scores))


def coverage(data: Path) -> Iterator[str]:
    for bundle in ("abdomen_ct", "abdomen_mr"):
        registrar, row = Registrar(bundle, progress=False), f"{bundle}/scans"
        half, whole = (mean_dice(registrar, data, row, change, half_coverage) for change in (half_coverage, unchanged))
        yield f"{bundle}, half coverage: Dice {half:.1f}; the whole scans give {whole:.1f} on those slices"


def ct_range(data: Path) -> Iterator[str]:
    for bundle in ("abdomen_ct", "abdomen"):
        dice = mean_dice(Registrar(bundle, progress=False), data, "abdomen_ct/scans", full_range)
        yield f"{bundle} with air, bone, a table and padding: Dice {dice:.1f}"


def unseen_contrast(data: Path) -> Iterator[str]:
    for bundle in ("abdomen", "general"):
        registrar = Registrar(bundle, progress=False)
        for cohort, change in (("abdomen_mr", inverted), ("abdomen_ct", like_t1)):
            dice = mean_dice(registrar, data, f"{cohort}/aligned", change)
            yield f"{bundle}, {cohort} {change.__name__}: Dice {dice:.1f}"


def gland_position(data: Path) -> Iterator[str]:
    dice = mean_dice(Registrar("prostate_mr", progress=False), data, "prostate/scans", off_center)
    yield f"prostate_mr, glands 40 mm off center: Dice {dice:.1f}"


def growth(data: Path) -> Iterator[str]:
    """The gland, or a dark lesion of 10 mm drawn into it, grows; the second visit has noise of its own."""
    changes = (("gland", 1.0), ("gland", 1.2), *(("lesion", ratio) for ratio in (0.6, 1.0, 1.5, 2.0)))
    for bundle, (part, ratio) in itertools.product(("general", "prostate_mr"), changes):
        registrar, rng, found = Registrar(bundle, progress=False), np.random.default_rng(0), []
        for case in cases(data, "follow_up", "validation"):
            scan, labels = read_scan(case.moving), labels_of(case.moving)
            center, gland = np.array(ndimage.center_of_mass(labels.array)), labels.array > 0
            distance = np.linalg.norm((np.indices(scan.grid.shape).T - center) * scan.grid.spacing, axis=-1).T
            radius, level = float(distance[gland].max()), np.median(scan.array[gland])
            if part == "lesion":
                radius, labels = 5.0, replace(labels, array=(distance < 5).astype(np.uint8))
                scan = replace(scan, array=scan.array * (1 - 0.6 * np.clip(0.5 + (5 - distance) / 1.25, 0, 1)))
            field = growth_field(
                scan.grid.shape, scan.grid.spacing.tolist(), (center - 1.3).tolist(), radius * ratio ** (1 / 3), ratio
            )
            values = Displacement(field + 1.3, scan.grid).warp_image(scan)
            later = replace(scan, array=values + rng.normal(0, 0.04 * level, values.shape) * (values != 0))
            metrics, _ = score_registration(registrar(later, scan), PairInputs(later, scan, moving_label=labels))
            found.append(metrics["volume_change"]["1"]["change_percent"])
        spread = f"{min(found):.0f} to {max(found):.0f}"
        yield f"{bundle}, {part} grown by {100 * (ratio - 1):.0f} %: found {np.mean(found):.1f} %, from {spread}"


def one_visit(data: Path) -> Iterator[str]:
    """Distances in a 30 mm cube at the gland: from the scanner's alignment, and after moving a header."""
    folder = data / "prostate_one_visit"
    fixed = read_scan(folder / "t2_axial_dicom")
    others = {f"diffusion {number}": read_scan(folder / "dwi_dicom", volume=number) for number in (1, 2, 3)}
    prostate = Registrar("prostate_mr", progress=False).pipeline
    assert prostate.focus is not None
    gland = prostate.focus.box(prostate(fixed, fixed).volumes[0]).center
    points = (np.mgrid[-15:16:5, -15:16:5, -15:16:5].reshape(3, -1).T + gland) * [-1, -1, 1]
    motion = from_matvec(Rotation.from_rotvec([4, -3, 6], degrees=True).as_matrix(), np.array([25.0, -15, 10]))
    for bundle, (name, moving) in itertools.product(
        ("general", "prostate_mr"), {"coronal T2": read_scan(folder / "t2_coronal.nii.gz"), **others}.items()
    ):
        registrar = Registrar(bundle, progress=False)
        found, moved = (
            registrar(fixed, scan).map_points(points)
            for scan in (moving, replace(moving, grid=moving.grid.moved(motion)))
        )
        errors = found - points, moved - apply_affine(RAS_TO_LPS @ motion @ RAS_TO_LPS, found)
        yield "{}, {}: {:.1f} mm from the scanner, {:.1f} mm from the header's motion".format(
            bundle, name, *(np.linalg.norm(error, axis=1).mean() for error in errors)
        )


def uncertainty(data: Path) -> Iterator[str]:
    """Against the error at every 97th voxel of the body, on a simulated visit of the first four validation scans."""
    registrar, everything = Registrar(progress=False), []
    for cohort, elastic in (("abdomen_ct", 4.0), ("abdomen_mr", 3.0), ("prostate", 1.5)):
        pairs = []
        for seed, case in enumerate(itertools.islice(cases(data, f"{cohort}/aligned", "validation"), 4), 100):
            image = LoadImage(ensure_channel_first=True)(case.fixed)
            follow_up = RandFollowUp(VisitMotion(elastic=elastic))
            follow_up.set_random_state(seed)
            visit, truth = follow_up(image)
            result = registrar(visit, image)
            values = result.fixed.array - result.fixed.array.min()
            body = values > 0.1 * np.percentile(values, 99)
            body &= (
                Displacement(truth.as_tensor()[None], result.fixed.grid).warp_image(
                    replace(result.moving, array=np.ones_like(values))
                )
                > 0
            )
            error = (
                torch.linalg.vector_norm(result.field[0] - truth.as_tensor(), dim=0).numpy()
                * result.fixed.grid.spacing[0]
            )
            pairs.append(np.stack([result.uncertainty()[body][::97], error[body][::97]]))
        everything += pairs
        within, (expected, true) = np.mean([stats.spearmanr(*pair).statistic for pair in pairs]), np.hstack(pairs)
        yield (
            f"{cohort}: rank correlation {within:.2f} within a pair, {stats.spearmanr(expected, true).statistic:.2f} "
            f"pooled; mean uncertainty {expected.mean():.2f} mm, mean error {true.mean():.2f} mm"
        )
    yield f"all pooled: {stats.spearmanr(*np.hstack(everything)).statistic:.2f}"


def inversion(data: Path) -> Iterator[str]:
    """From the moving scan's labeled voxels through the saved inverse and back."""
    for bundle, cohort in (("abdomen_ct", "abdomen_ct"), ("prostate_mr", "prostate")):
        case = next(cases(data, f"{cohort}/scans", "validation"))
        result, labels = Registrar(bundle, progress=False)(case.fixed, case.moving), labels_of(case.moving)
        points = apply_affine(RAS_TO_LPS @ labels.grid.affine, np.argwhere(labels.array)[::7] + 0.3)
        back = result.map_points(result.displacement.inverse(case.moving).map_points(points))
        error = np.linalg.norm(back - points, axis=1).mean() / labels.grid.spacing.min()
        yield f"{bundle}: inverse then forward returns within {error:.3f} voxel"


def consistency(data: Path) -> Iterator[str]:
    """From the fixed scan's labeled voxels to the moving scan, and back by a second registration."""
    for cohort, trained in (("abdomen_ct", "abdomen_ct"), ("abdomen_mr", "abdomen_mr"), ("prostate", "prostate_mr")):
        for bundle in ("general", trained):
            registrar, errors = Registrar(bundle, progress=False), []
            for case in itertools.islice(cases(data, f"{cohort}/aligned", "validation"), 4):
                labels = labels_of(case.fixed)
                points = apply_affine(RAS_TO_LPS @ labels.grid.affine, np.argwhere(labels.array)[::50])
                there = registrar(case.fixed, case.moving).map_points(points)
                back = registrar(case.moving, case.fixed)
                errors.append(np.linalg.norm(back.map_points(there) - points, axis=1)[back.displacement.covers(there)])
            yield f"{bundle}, {cohort}: there and back within {np.mean([one.mean() for one in errors]):.1f} mm"


def main() -> None:
    every = coverage, ct_range, unseen_contrast, gland_position, growth, one_visit, uncertainty, inversion, consistency
    checks = {one.__name__: one for one in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    options = parser.parse_args()
    for name in options.checks:
        for line in checks[name](options.data):
            print(line, flush=True)


if __name__ == "__main__":
    main()
