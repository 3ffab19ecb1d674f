"""Measure `segment` against a majority vote of the same registrations; docs/jobs.md has the results."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import monai_ext
from monai_ext.io import read_scan
from monai_ext.io.tables import write_table


def write_list(path: Path, root: Path, names: list[str]) -> Path:
    """A table of some of a cohort's scans."""
    columns = {"image": root.resolve() / "images", "label": root.resolve() / "labels"}
    write_table(path, ({key: f"{folder}/{name}.nii.gz" for key, folder in columns.items()} for name in names))
    return path


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """In per cent, averaged over the true labels."""
    masks = ((found == label, truth == label) for label in np.unique(truth)[1:])
    return float(np.mean([200 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]))


def majority(maps: list[np.ndarray]) -> np.ndarray:
    """Ties go to the lower label."""
    winner, most = np.zeros_like(maps[0]), np.zeros(maps[0].shape, np.uint8)
    for label in np.unique(maps):
        votes = np.sum([one == label for one in maps], axis=0, dtype=np.uint8)
        winner[votes > most], most = label, np.maximum(most, votes)
    return winner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cohort", default="abdomen_ct")
    parser.add_argument("--form", choices=["scans", "aligned"], default="scans")
    parser.add_argument("--targets", type=int, help="at most this many")
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    options = parser.parse_args()
    root = options.data / options.cohort / options.form
    split = json.loads((root.parent / "split.json").read_text())
    scores = []
    for name in split["validation"][: options.targets]:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(options.keep or scratch, name)
            atlases = write_list(Path(scratch, "atlases.csv"), root, split["training"][:10])
            rows = monai_ext.segment(root / f"images/{name}.nii.gz", atlases, out)
            truth = read_scan(root / f"labels/{name}.nii.gz").array
            fused, confidence = (read_scan(out / f"{kind}.nii.gz").array for kind in ("labels", "confidence"))
            voted = majority([read_scan(path).array for path in out.glob("atlases/*/warped_label.nii.gz")])
        labeled = (fused > 0) | (truth > 0)
        right = (100 * np.mean((fused == truth)[labeled & part]) for part in (confidence >= 0.9, confidence < 0.6))
        scores.append([dice(voted, truth), dice(fused, truth), *right])
        print(f"{name}, {sum(row['used'] for row in rows)} atlases: {np.round(scores[-1], 1)}", flush=True)
    print(
        "Dice of the majority {:.1f}, and fused {:.1f}. Of the labeled voxels, {:.0f} % are right "
        "at a confidence of 0.9 or more, and {:.0f} % below 0.6.".format(*np.mean(scores, axis=0))
    )


if __name__ == "__main__":
    main()
