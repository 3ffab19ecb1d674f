"""What every job keeps of a registration, and the options that they share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.batch import Outcome
from monai_ext.data import PairInputs
from monai_ext.data.label_layers import LabelLayers
from monai_ext.errors import InputError
from monai_ext.job import REPORT
from monai_ext.options import BundleOptions, check_values, split_options
from monai_ext.results import Registration, score_registration
from monai_ext.visualize import Heading, write_report


def bundle_options(job: str, output_dir: str | Path, options: dict[str, Any]) -> BundleOptions:
    """The jobs choose how each pair is registered, so they take only the bundle's options."""
    check_values(output_dir=output_dir)
    bundle, others = split_options(options)
    for name in others:
        raise InputError(f"{name}: not an option of {job}")
    return bundle


def reported(
    registration: Registration, report: Path, labels: LabelLayers | None = None, heading: Heading | None = None
) -> dict[str, Any]:
    """Write a pair's report, and return its `doubts` and `notes`. The `labels` are the moving scan's."""
    metrics, _ = score_registration(registration, PairInputs(registration.fixed, registration.moving))
    labels = labels or LabelLayers([], {})
    write_report(report, registration, metrics, None, labels.layers, names=labels.names, heading=heading)
    return {"doubts": metrics["doubts"], "notes": metrics["notes"]}


def judged(registration: Registration, folder: Path, notes_are_doubts: bool = False) -> dict[str, Any]:
    """As `reported`, for one of many pairs: only a doubtful one gets a report."""
    if notes_are_doubts and registration.notes():
        return {"doubts": reported(registration, folder / REPORT)["doubts"] + registration.notes(), "notes": []}
    if registration.doubts():
        return reported(registration, folder / REPORT)
    return {"doubts": [], "notes": registration.notes()}


def verdict_row(outcome: Outcome, keep_doubtful: bool) -> dict[str, Any]:
    """The columns that every job's table has."""
    return {"verdict": outcome.verdict, "used": outcome.is_usable(keep_doubtful), "note": outcome.note}


def usable(outcomes: list[Outcome], keep_doubtful: bool, what: str, least: int = 1) -> list[Outcome]:
    """Those that may enter a result; too few of them are refused."""
    kept = [one for one in outcomes if one.is_usable(keep_doubtful)]
    if len(kept) < least:
        first = next(one for one in outcomes if not one.is_usable(keep_doubtful))
        advice = "" if first.error else f" Look at {first.path / REPORT}; --keep_doubtful uses it all the same."
        raise InputError(f"{len(kept)} of {len(outcomes)} {what} can be used; {first.step.name}: {first.note}{advice}")
    return kept
