"""Measure a template's organ volumes against its cohort's mean; docs/jobs.md has the results."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from benchmark_segment import dice, write_list

import monai_ext
from monai_ext.geometry import Scan
from monai_ext.io import read_scan


def volumes(labels: Scan, ids: np.ndarray) -> np.ndarray:
    """In milliliters."""
    return np.array([np.mean(labels.array == label) for label in ids]) * labels.grid.volume / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cohort", default="abdomen_ct")
    parser.add_argument("--form", choices=["scans", "aligned"], default="scans")
    parser.add_argument("--split", default="validation")
    parser.add_argument("--keep", type=Path, help="a folder for the result")
    options = parser.parse_args()
    root = options.data / options.cohort / options.form
    names = json.loads((root.parent / "split.json").read_text())[options.split]
    with tempfile.TemporaryDirectory() as scratch:
        out = options.keep or Path(scratch, "out")
        rows = monai_ext.template(write_list(Path(scratch, "scans.csv"), root, names), out)
        fused = read_scan(out / "template_label.nii.gz")
        given = {row["scan"]: read_scan(root / f"labels/{row['scan']}.nii.gz") for row in rows if row["used"]}
        fields = {name: out / f"scans/{name}/displacement.nii.gz" for name in given}
        warped = [monai_ext.Displacement.read(fields[name]).warp_labels(given[name]) for name in given]
    ids = np.unique(np.concatenate([np.unique(one.array) for one in given.values()]))[1:]
    own = np.array([volumes(one, ids) for one in given.values()])
    carried = np.mean([volumes(Scan(one, fused.grid, ""), ids) for one in warped], axis=0)
    agreement = np.mean([dice(fused.array, one) for one in warped])
    print(f"{len(given)} of {len(rows)} scans used; their Dice with the template is {agreement:.1f}")
    print("Label: mean ml (least to most); the template's, and the mean of the warped labels', in % beyond it")
    for label, each, *found in zip(ids, own.T, volumes(fused, ids), carried, strict=True):
        errors = ", ".join(f"{100 * (one / each.mean() - 1):+.1f}" for one in found)
        print(f"{label}: {each.mean():.1f} ({each.min():.0f} to {each.max():.0f}); {errors}")


if __name__ == "__main__":
    main()
