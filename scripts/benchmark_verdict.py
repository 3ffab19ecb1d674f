"""Count how often good and failed results are doubted, without giving the verdict any labels."""

from __future__ import annotations

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmark import PAIR_COUNTS, cases
from benchmark_robustness import labels_of
from nibabel.affines import from_matvec

from monai_ext import Registrar
from monai_ext.data.listing import list_scans
from monai_ext.data.pairing import natural_pairs
from monai_ext.geometry import RAS_TO_LPS, Scan
from monai_ext.io import read_scan
from monai_ext.results import Registration
from monai_ext.results.scoring import score_labels

_TASKS = ("heart", "brain", "abdomen_mr_ct")


def real_pairs(data: Path) -> Iterator[tuple[Path, Path, Scan, Scan]]:
    for cohort, split in itertools.product(PAIR_COUNTS, ("validation", "training")):
        for case in cases(data, f"{cohort}/scans", split):
            yield case.fixed, case.moving, labels_of(case.fixed), labels_of(case.moving)
    for task in _TASKS:
        entries = list_scans(data / task / "pairs.csv")
        for fixed, moving in ((entries[first], entries[second]) for first, second in natural_pairs(entries)):
            yield Path(fixed["image"]), Path(moving["image"]), read_scan(fixed["label"]), read_scan(moving["label"])


def band(registration: Registration, fixed: Scan, moving: Scan) -> str:
    warped = Scan(registration.warp_labels(moving), registration.fixed.grid, "warped")
    dice = score_labels(fixed, moving, warped)["after"]["dice"]
    return "Dice under 25" if dice < 0.25 else "Dice 25 to 50" if dice < 0.5 else "Dice 50 or more"


def results(data: Path) -> Iterator[tuple[str, Registration]]:
    registrar = Registrar(progress=False)
    for fixed, moving, *labels in real_pairs(data):
        yield f"As they come, {band(found := registrar(fixed, moving), *labels)}", found
    firsts = [next(cases(data, f"{cohort}/aligned", "validation")) for cohort in PAIR_COUNTS]
    for case, signs, shift in itertools.product(firsts, ([-1, 1, -1], [-1, -1, 1], [1, 1, 1]), (0, 0.25)):
        if shift or min(signs) < 0:
            grid = read_scan(case.fixed).grid
            center = RAS_TO_LPS[:3, :3] @ grid.center
            start = from_matvec(
                np.diag(signs), center - signs * center + [0, 0, shift * grid.shape[2] * grid.spacing[2]]
            )
            found = registrar(case.fixed, case.moving, initial=start)
            yield f"From a wrong start, {band(found, labels_of(case.fixed), labels_of(case.moving))}", found
    others = [list_scans(data / task / "pairs.csv")[0]["image"] for task in ("heart", "brain")]
    for first, second in [*itertools.product([case.fixed for case in firsts], others), others]:
        yield "Different anatomy", registrar(first, second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    counts = Counter((kind, bool(found.doubts())) for kind, found in results(parser.parse_args().data))
    for kind in sorted({kind for kind, _ in counts}):
        print(f"{kind}: {counts[kind, False]} plausible, {counts[kind, True]} doubtful")


if __name__ == "__main__":
    main()
