"""Measure a bundle's accuracy and speed on real scans; docs/benchmarks.md describes the data folder.

SimpleITK scores each result from the saved field alone. Needs `pip install ".[benchmark]"`.
"""

from __future__ import annotations

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_ext import Registrar
from monai_ext.metrics import deformation_metrics

PAIR_COUNTS = {"abdomen_ct": 10, "abdomen_mr": 8, "prostate": 12}
ROWS = [f"{cohort}/{form}" for form in ("aligned", "scans") for cohort in PAIR_COUNTS] + ["follow_up", "lung"]
TASKS = {"heart": "heart", "liver": "liver", "breathing_lung": "lung", "brain": "brain", "mr_to_ct": "abdomen_mr_ct"}
"""Rows that a folder's `pairs.csv` lists."""
ANATOMY: dict[str, str | tuple[str, ...]] = {
    "abdomen": "abdomen",
    "abdomen_ct": "abdomen_ct",
    "abdomen_mr": "abdomen_mr",
    "prostate_mr": ("prostate", "follow_up"),
}


@dataclass(frozen=True)
class Case:
    """A pair of images, with `(N, 6)` fixed and moving landmarks or else with `labels`, by default beside them."""

    fixed: Path
    moving: Path
    landmarks: np.ndarray | None = None
    labels: tuple[Path, Path] | None = None


def cases(data: Path, row: str, split: str) -> Iterator[Case]:
    def table(path: Path) -> np.ndarray:
        return np.loadtxt(path, delimiter=",", skiprows=1)

    def subjects(cohort: str) -> list[str]:
        return json.loads((data / cohort / "split.json").read_text())[split]

    if row in TASKS:
        with (data / TASKS[row] / "pairs.csv").open(newline="") as file:
            pairs = [{key: data / TASKS[row] / name for key, name in line.items()} for line in csv.DictReader(file)]
        for pair in pairs[: 2 if row == "brain" else None]:
            if "fixed_label" in pair:
                yield Case(pair["fixed"], pair["moving"], labels=(pair["fixed_label"], pair["moving_label"]))
            else:
                points = [table(pair[f"{side}_landmarks"]) for side in ("fixed", "moving")]
                yield Case(pair["fixed"], pair["moving"], np.hstack(points))
    elif row == "lung":
        visits = ("baseline", "followup")
        fixed, moving = (data / f"lung_pair/images/{visit}.nii.gz" for visit in visits)
        yield Case(fixed, moving, np.hstack([table(data / f"lung_pair/landmarks/{v}.csv")[:, :3] for v in visits]))
    elif row == "follow_up":
        for path in sorted((data / "prostate/follow_up/landmarks").glob("*.csv")):
            fixed, moving = (data / f"prostate/{form}/images/{path.stem}.nii.gz" for form in ("follow_up", "aligned"))
            yield Case(fixed, moving, table(path))
    else:
        cohort = row.partition("/")[0]
        images = [data / row / "images" / f"{name}.nii.gz" for name in subjects(cohort)]
        # Each subject with the next in the list, then with the one after that.
        for number in range(PAIR_COUNTS[cohort]):
            lap, first = divmod(number, len(images))
            yield Case(images[first], images[(first + lap + 1) % len(images)])


def accuracy(case: Case, field: Path) -> float:
    """Mean landmark error in millimeters, or else mean Dice in per cent."""
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(field, sitk.sitkVectorFloat64))
    if case.landmarks is not None:
        mapped = [transform.TransformPoint(point) for point in case.landmarks[:, :3].tolist()]
        return float(np.linalg.norm(mapped - case.landmarks[:, 3:], axis=1).mean())
    paths = case.labels or (image.parent.with_name("labels") / image.name for image in (case.fixed, case.moving))
    fixed, moving = (sitk.ReadImage(path, sitk.sitkUInt16) for path in paths)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(fixed, sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor))
    shared = np.intersect1d(sitk.GetArrayViewFromImage(fixed), sitk.GetArrayViewFromImage(moving))
    return 100 * float(np.mean([overlap.GetDiceCoefficient(int(label)) for label in shared if label]))


def run_greedy(case: Case, field: Path) -> float:
    """Return the seconds taken."""
    from picsl_greedy import Greedy3D

    start = time.perf_counter()
    settings = "-m NCC 2x2x2 -n 100x100x50x10 -s 3vox 0.7vox -V 0"
    Greedy3D().execute(f'-i "{case.fixed}" "{case.moving}" {settings} -o "{field}"')
    return time.perf_counter() - start


def measure(registrar: Registrar, row_cases: list[Case], with_greedy: bool, field: Path) -> str:
    """One row of the table. The two tools take turns, so that a change in the machine's load meets both."""
    registrar(row_cases[0].fixed, row_cases[0].moving)
    ours, theirs, doubtful = [], [], 0
    for case in row_cases:
        start = time.perf_counter()
        registration = registrar(case.fixed, case.moving)
        seconds = time.perf_counter() - start
        registration.save_displacement(field)
        doubtful += bool(registration.doubts())
        ours.append((accuracy(case, field), deformation_metrics(registration.field)["folded_percent"], seconds))
        if with_greedy:
            seconds = run_greedy(case, field)
            theirs.append((accuracy(case, field), seconds))
    score, folded, _ = np.mean(ours, axis=0)
    seconds = np.median(ours, axis=0)[2]
    cells = [f"{score:.2f}", f"{folded:.4f}", str(doubtful), f"{seconds:.2f}"]
    if with_greedy:
        greedy_seconds = np.median(theirs, axis=0)[1]
        cells += [f"{np.mean(theirs, axis=0)[0]:.2f}", f"{greedy_seconds:.2f}", f"{greedy_seconds / seconds:.1f}x"]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--bundle", default="general")
    parser.add_argument("--device")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, *TASKS], help="by default, those of the bundle's anatomy")
    parser.add_argument("--greedy", action="store_true", help="run greedy too, on the pairs that share a grid")
    parser.add_argument("--settings", type=json.loads, default={}, help='such as {"refine": false}')
    options = parser.parse_args()
    registrar = Registrar(options.bundle, options.device, progress=False, **options.settings)
    print("row | Dice % or TRE mm | folded % | doubtful | seconds | greedy: Dice or TRE | seconds | speed-up")
    with tempfile.TemporaryDirectory() as scratch:
        for row in options.rows or [row for row in ROWS if row.startswith(ANATOMY.get(options.bundle, ""))]:
            with_greedy = options.greedy and row.endswith(("aligned", "follow_up"))
            row_cases = list(cases(options.data, row, options.split))
            print(row, "|", measure(registrar, row_cases, with_greedy, Path(scratch, "field.nii")), flush=True)


if __name__ == "__main__":
    main()
