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
from monai_ext.data.listing import list_scans, read_pair, scan_name
from monai_ext.data.pairing import natural_pairs
from monai_ext.errors import InputError
from monai_ext.inferers import RegistrationPipeline
from monai_ext.io.bundles import find_general
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.io.writing import check_not_input
from monai_ext.metrics import hessian_norm, paired_tests
from monai_ext.registrar import Registrar
from monai_ext.results import score_registration
from monai_ext.results.comparison import FOLDED, MEASURES, UNREGISTERED, Comparison, before_and_after
from monai_ext.results.scoring import as_row
from monai_ext.terminal import progress_bar
from monai_ext.visualize import draw_driving_points

_OUTPUTS = _POINTS, _PAIRS, _SUMMARY = ("driving_points.png", "pairs.csv", "summary.json")
_THIS = "this bundle"
_SUFFIXES = {UNREGISTERED: "_before", "general": "_general", _THIS: ""}


@dataclass(frozen=True)
class EvaluationJob:
    """Registers a data set's pairs, and writes `pairs.csv`, `summary.json` and the first pair's driving points.

    Attributes:
        dataset_dir: in any form that training takes. Labels and landmarks are only scored; masks apply.
        output_dir: the folder for the results.
        max_pairs: at most how many are registered; `None` for all.
        with_general: also register each pair with `general`, which a trained bundle has to beat to be of use.
    """

    dataset_dir: str | Path
    output_dir: str | Path
    max_pairs: int | None = 100
    with_general: bool = True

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
            is_compared = self.with_general and pipeline.network.state_dict()
            general = Registrar(find_general(), pipeline.device, progress=False).pipeline if is_compared else None
            for fixed, moving in progress_bar("Evaluating", pipeline.progress, pairs):
                rows.append(_score(pipeline, general, read_pair(entries[fixed], entries[moving]), scratch / _POINTS))
            write_table(scratch / _PAIRS, rows)
            (scratch / _SUMMARY).write_text(json.dumps(summarize(rows), indent=2) + "\n")
        return rows

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """For a bundle's config: `run`, then print the main figures. See `workflow.as_command`."""
        with workflow.as_command():
            summary = summarize(rows := self.run(pipeline))
        comparison = _comparison(rows)
        print(*comparison.table(), sep="\n")
        if "general" in comparison.scores:
            print(*comparison.advice(), "This holds only for subjects that the bundle was not trained on.", sep="\n")
        print(f"Doubtful: {summary['doubtful']} of {summary['pairs']} pairs")
        for row in rows:
            if row["note"]:
                print(f"  {row['moving']} to {row['fixed']}, {row['verdict']}: {row['note']}")
        print(f"Results are in {self.output_dir}")


def evaluate(
    bundle: str | Path,
    dataset_dir: str | Path,
    output_dir: str | Path,
    max_pairs: int | None = 100,
    with_general: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Do what `monai.bundle run evaluation` does, and return the summary. `settings` are those of `Registrar`."""
    job = EvaluationJob(dataset_dir, output_dir, max_pairs, with_general)
    return summarize(job.run(Registrar(bundle, **settings).pipeline))


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each numeric column's mean and deviation and the paired tests against any `_before` or `_general` one."""
    summary: dict[str, Any] = {"pairs": len(rows), "doubtful": sum(row["verdict"] == "doubtful" for row in rows)}
    for name in dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, float)):
        values = [row[name] for row in rows if row.get(name) is not None]
        summary[name] = {"mean": float(np.mean(values)), "sd": float(np.std(values))}
        for other in ("before", "general"):
            if both := [pair for row in rows if None not in (pair := (row.get(name), row.get(f"{name}_{other}")))]:
                summary[name][f"against_{other}"] = paired_tests(*zip(*both, strict=True))  # type: ignore[arg-type]
    return summary


def _comparison(rows: list[dict[str, Any]]) -> Comparison:
    scores = {
        bundle: [{n: row[n + suffix] for n in (*MEASURES, FOLDED) if row.get(n + suffix) is not None} for row in rows]
        for bundle, suffix in _SUFFIXES.items()
    }
    return Comparison({bundle: own for bundle, own in scores.items() if any(own)}, _THIS)


def _score(
    pipeline: RegistrationPipeline, general: RegistrationPipeline | None, inputs: PairInputs, picture: Path
) -> dict[str, Any]:
    start = time.perf_counter()
    registration = pipeline(inputs.fixed, inputs.moving, inputs.fixed_mask, inputs.moving_mask)
    seconds = time.perf_counter() - start
    if registration.driving_points is not None and not picture.exists():
        draw_driving_points(inputs.fixed, registration.driving_points, picture)
    names = {"fixed": scan_name(inputs.fixed.name), "moving": scan_name(inputs.moving.name)}
    roughness = hessian_norm(registration.field, inputs.fixed.grid.spacing.tolist())
    row = names | as_row(score_registration(registration, inputs)[0]) | {"hessian_norm": roughness, "seconds": seconds}
    if general is None:
        return row
    plain = general(inputs.fixed, inputs.moving, inputs.fixed_mask, inputs.moving_mask)
    _, scores = before_and_after(plain, inputs, registration.volumes)
    return row | {f"{name}_general": value for name, value in scores.items()}
