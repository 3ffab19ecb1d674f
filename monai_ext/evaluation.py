"""Scoring a bundle on a data set."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from monai_ext.data.listing import Entry, list_scans, scan_name
from monai_ext.data.pairing import natural_pairs
from monai_ext.data.tables import write_table
from monai_ext.data.writing import check_not_input, staged
from monai_ext.errors import InputError, exit_on_input_error
from monai_ext.inferers import RegistrationPipeline
from monai_ext.inputs import PairInputs
from monai_ext.metrics import hessian_norm, paired_tests
from monai_ext.scoring import as_row, score_registration
from monai_ext.visualize import draw_driving_points

_OUTPUTS = _POINTS, _PAIRS, _SUMMARY = ("driving_points.png", "pairs.csv", "summary.json")


@dataclass(frozen=True)
class EvaluationJob:
    """Registers a data set's pairs, and writes `pairs.csv`, `summary.json` and the first pair's driving points.

    Attributes:
        dataset_dir: in any form that training takes. Labels and landmarks are only scored.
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
        rows: list[dict[str, Any]] = []
        with staged(Path(self.output_dir), _OUTPUTS) as scratch:
            for fixed, moving in tqdm(pairs, "Evaluating", delay=2, leave=False, disable=not pipeline.progress):
                inputs = _read_pair(entries[fixed], entries[moving])
                start = time.perf_counter()
                registration = pipeline(inputs.fixed, inputs.moving)
                seconds = time.perf_counter() - start
                if not rows and registration.driving_points is not None:
                    draw_driving_points(inputs.fixed, registration.driving_points, scratch / _POINTS)
                names = {"fixed": scan_name(inputs.fixed.name), "moving": scan_name(inputs.moving.name)}
                roughness = hessian_norm(registration.field, inputs.fixed.grid.spacing.tolist())
                scores = as_row(score_registration(registration, inputs)[0])
                rows.append({**names, **scores, "hessian_norm": roughness, "seconds": seconds})
            write_table(scratch / _PAIRS, rows)
            (scratch / _SUMMARY).write_text(json.dumps(summarize(rows), indent=2) + "\n")
        return rows

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """As `run`, for a bundle's config: bad input ends the process with a message instead of a traceback."""
        with exit_on_input_error():
            summary = summarize(self.run(pipeline))
        for name in ("lncc", "dice", "tre_mm"):
            if name in summary and f"{name}_before" in summary:
                print(f"Mean {name}: {summary[f'{name}_before']['mean']:.3f} -> {summary[name]['mean']:.3f}")
        print(f"Results are in {self.output_dir}")


def summarize(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Each numeric column's mean and deviation and, if it has a `_before` column, the paired tests against that."""
    summary: dict[str, Any] = {"pairs": len(rows)}
    for name in dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, float)):
        values = [row[name] for row in rows if row.get(name) is not None]
        summary[name] = {"mean": float(np.mean(values)), "sd": float(np.std(values))}
        both = [pair for row in rows if None not in (pair := (row.get(name), row.get(f"{name}_before")))]
        if both:
            summary[name]["against_before"] = paired_tests(*zip(*both, strict=True))  # type: ignore[arg-type]
    return summary


def _read_pair(fixed: Entry, moving: Entry) -> PairInputs:
    files: dict[str, Any] = {"fixed": fixed["image"], "moving": moving["image"]}
    for kind in ("label", "landmarks"):
        if fixed.get(kind) and moving.get(kind):
            files |= {f"fixed_{kind}": fixed.get(kind), f"moving_{kind}": moving.get(kind)}
    return PairInputs.read(**files)
