"""Repeat a paper's ablation: train each variant equally, score it, and write the table, the tests and the figures.

Run it again to resume, or to add variants to the same folder. docs/ablations.md has the results.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import shutil
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from studies import driving_points, hico
from studies.results import Result

import monai_ext
from monai_ext.io.bundles import WEIGHTS

STUDIES = {"driving_points": driving_points, "hico": hico}


def share_anatomy(folder: Path, run: Path) -> None:
    """Every variant of one seed would train the same segmentation network, so a finished one is copied."""
    finished, own = next(folder.glob(f"*/{run.name}/training/anatomy/history.csv"), None), run / "training/anatomy"
    if finished and not own.exists():
        shutil.copytree(finished.parent, own)
        (own.parent / "settings.json").write_text('{"training_scans": []}')  # Marks a run that has yet to start.


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--training", type=Path, required=True, help="a data set, in any form that training takes")
    parser.add_argument("--testing", type=Path, nargs="+", required=True, help="data sets of other subjects")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--bundle", help="whose train.json and paper.json are used; by default the study's")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of variants, such as 'unet-*-graph'")
    parser.add_argument("--scale", choices=("small", "paper"), default="small")
    parser.add_argument("--settings", type=json.loads, default={}, help="further overrides, as a JSON object")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--max_pairs", type=int, default=90)
    options = parser.parse_args()
    study, folder = STUDIES[options.study], options.output_dir
    chosen = [name for name in study.VARIANTS if any(fnmatch(name, pattern) for pattern in options.only)]
    if not chosen:
        parser.error(f"--only matches none of {', '.join(study.VARIANTS)}")

    settings = (study.SMALL if options.scale == "small" else {}) | options.settings
    shared = json.dumps([options.study, options.bundle, str(options.training.resolve()), options.max_pairs, settings])
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "study.json").exists() and (folder / "study.json").read_text() != shared:
        parser.error(f"{folder} holds a study with other settings, so the training would not be equal")
    (folder / "study.json").write_text(shared)

    for seed, name in itertools.product(options.seeds, chosen):
        if not ((run := folder / name / f"seed_{seed}") / WEIGHTS).exists():
            share_anatomy(folder, run)
            overrides = settings | study.VARIANTS[name] | {"seed": seed, "compared_pairs": 0}
            monai_ext.train(options.bundle or study.BUNDLE, options.training, run, ["paper"], **overrides)
        for testing in options.testing:
            if not (scores := run / f"scores_{testing.stem}").joinpath("summary.json").exists():
                monai_ext.evaluate(run, testing, scores, options.max_pairs, with_general=False)

    results = {}
    for name in study.VARIANTS:
        tables = [Path(f"scores_{testing.stem}", "pairs.csv") for testing in options.testing]
        runs = [run for run in sorted(folder.glob(f"{name}/seed_*")) if all((run / one).exists() for one in tables)]
        if runs:
            results[name] = Result(runs, [[read_rows(run / table) for run in runs] for table in tables])
    report = study.report(results, options.testing, folder)
    (folder / "results.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
