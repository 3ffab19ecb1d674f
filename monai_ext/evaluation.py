"""Scoring a bundle on a data set."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext import workflow
from monai_ext.data import PairInputs
from monai_ext.data.listing import Entry, landmarks_of, list_scans, scan_name
from monai_ext.data.pairing import natural_pairs
from monai_ext.errors import InputError
from monai_ext.inferers import RegistrationPipeline
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.io.writing import check_not_input
from monai_ext.metrics import hessian_norm, paired_tests
from monai_ext.registrar import Registrar
from monai_ext.results import score_registration
from monai_ext.results.scoring import as_row
from monai_ext.terminal import progress_bar
from monai_ext.visualize import draw_driving_points

_OUTPUTS = _POINTS, _PAIRS, _SUMMARY = ("driving_points.png", "pairs.csv", "summary.json")


@dataclass(frozen=True)
class EvaluationJob:
    """Registers a data set's pairs, and writes `pairs.csv`, `summary.json` and the first pair's driving points.

    Attributes:
        dataset_dir: in any form that training takes. Labels and landmarks are only scored; masks apply.
        output_dir: the folder for the results.
        max_pairs: at most how many are registered; `None` for all.
    """

    dataset_dir: str | Path
    output_dir: str | Path
    max_pairs: int | None = 100

    def run(self, pipeline: RegistrationPipeline) -> list[dict[str, Any]]:
        """Return the rows of `pairs.csv`."""
        if not isinstance(self.output_dir, (str, Path)) or self.output_dir == "":
            raise InputError(f"--output_dir must be a folder, got {self.output_dir!r}")
        entries = list_scans(self.dataset_dir)
        pairs = natural_pairs(entries)[: self.max_pairs]
        if not pairs:
            raise InputError(f"{self.dataset_dir}: there is no pair to register")
        check_not_input(Path(self.output_dir, _PAIRS), self.dataset_dir, Path(self.dataset_dir, _PAIRS))
        folder, rows = OutputFolder(self.output_dir, "evaluation", _OUTPUTS), []
        with folder.claimed(_OUTPUTS), folder.replacing() as scratch:
            for fixed, moving in progress_bar("Evaluating", pipeline.progress, pairs):
                rows.append(_score(pipeline, _read_pair(entries[fixed], entries[moving]), scratch / _POINTS))
            write_table(scratch / _PAIRS, rows)
            (scratch / _SUMMARY).write_text(json.dumps(summarize(rows), indent=2) + "\n")
        return rows

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """For a bundle's config: `run`, then print the main figures. See `workflow.as_command`."""
        with workflow.as_command():
            summary = summarize(rows := self.run(pipeline))
        for name in ("lncc", "dice", "tre_mm"):
            if name in summary and f"{name}_before" in summary:
                print(f"Mean {name}: {summary[f'{name}_before']['mean']:.3f} -> {summary[name]['mean']:.3f}")
        print(f"Doubtful: {summary['doubtful']} of {summary['pairs']} pairs")
        for row in rows:
            if row["note"]:
                print(f"  {row['moving']} to {row['fixed']}, {row['verdict']}: {row['note']}")
        print(f"Results are in {self.output_dir}")


def evaluate(
    bundle: str | Path, dataset_dir: str | Path, output_dir: str | Path, max_pairs: int | None = 100, **settings: Any
) -> dict[str, Any]:
    """Do what `monai.bundle run evaluation` does, and return the summary. `settings` are those of `Registrar`."""
    return summarize(EvaluationJob(dataset_dir, output_dir, max_pairs).run(Registrar(bundle, **settings).pipeline))


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each numeric column's mean and deviation and, if it has a `_before` column, the paired tests against that."""
    summary: dict[str, Any] = {"pairs": len(rows), "doubtful": sum(row["verdict"] == "doubtful" for row in rows)}
    for name in dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, float)):
        values = [row[name] for row in rows if row.get(name) is not None]
        summary[name] = {"mean": float(np.mean(values)), "sd": float(np.std(values))}
        both = [pair for row in rows if None not in (pair := (row.get(name), row.get(f"{name}_before")))]
        if both:
            summary[name]["against_before"] = paired_tests(*zip(*both, strict=True))  # type: ignore[arg-type]
    return summary


def _score(pipeline: RegistrationPipeline, inputs: PairInputs, picture: Path) -> dict[str, Any]:
    start = time.perf_counter()
    registration = pipeline(inputs.fixed, inputs.moving, inputs.fixed_mask, inputs.moving_mask)
    seconds = time.perf_counter() - start
    if registration.driving_points is not None and not picture.exists():
        draw_driving_points(inputs.fixed, registration.driving_points, picture)
    names = {"fixed": scan_name(inputs.fixed.name), "moving": scan_name(inputs.moving.name)}
    roughness = hessian_norm(registration.field, inputs.fixed.grid.spacing.tolist())
    return names | as_row(score_registration(registration, inputs)[0]) | {"hessian_norm": roughness, "seconds": seconds}


def _read_pair(fixed: Entry, moving: Entry) -> PairInputs:
    files: dict[str, Any] = {"fixed_mask": fixed.get("mask"), "moving_mask": moving.get("mask")}
    if fixed.get("label") and moving.get("label"):
        files |= {"fixed_label": fixed["label"], "moving_label": moving["label"]}
    if fixed.get("landmarks") and moving.get("landmarks"):
        files |= {"fixed_landmarks": landmarks_of(fixed), "moving_landmarks": landmarks_of(moving)}
    return PairInputs.read(fixed["image"], moving["image"], **files)
