"""Lay out the training scans of each shipped bundle; docs/benchmarks.md describes the data folder."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

from monai_ext.io import read_labels
from monai_ext.io.nifti import write_image

COHORTS = {
    "abdomen_ct": ["abdomen_ct"],
    "abdomen_mr": ["abdomen_mr"],
    "prostate_mr": ["prostate"],
    "abdomen": ["abdomen_ct", "abdomen_mr"],
}
MR_TO_CT_IDS = np.array([0, 6, 2, 3, 1], np.uint8)
"""The liver and the spleen have other ids in the two cohorts."""


def lay_out(data: Path, bundle: str, folder: Path) -> None:
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for cohort in COHORTS[bundle]:
        for subject in json.loads((data / cohort / "split.json").read_text())["training"]:
            image, label = (Path(kind, f"{subject}.nii.gz") for kind in ("images", "labels"))
            for name in (image, label):
                shutil.copyfile(data / cohort / "scans" / name, folder / name)
            if (bundle, cohort) == ("abdomen", "abdomen_mr"):
                labels = read_labels(folder / label)
                write_image(folder / label, MR_TO_CT_IDS[labels.array], labels.grid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path, help="gets a new folder for each bundle")
    options = parser.parse_args()
    for name in COHORTS:
        lay_out(options.data, name, options.output_dir / name)
