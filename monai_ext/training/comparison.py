"""Scoring a run's bundle on the validation subjects, beside the bundle that it started from and `general`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_ext.data.listing import Entry, read_pair, scan_name
from monai_ext.data.pairing import natural_pairs
from monai_ext.errors import InputError
from monai_ext.registrar import Registrar
from monai_ext.results.comparison import UNREGISTERED, Comparison, Scores, before_and_after
from monai_ext.terminal import notify, progress_bar
from monai_ext.training.stage import Machine

NEW = "the new bundle"
ScanPair = tuple[Entry, Entry]


def validation_pairs(entries: Sequence[Entry], count: int) -> list[ScanPair]:
    """At most `count`, of as many scans as possible, and all with the most telling truth that any of them has."""
    pairs = [(entries[fixed], entries[moving]) for fixed, moving in natural_pairs(entries)]
    for truth in ("landmarks", "label"):
        if known := [pair for pair in pairs if all(entry.get(truth) for entry in pair)]:
            pairs = known
            break
    uses, chosen = dict.fromkeys((entry["image"] for entry in entries), 0), []
    for _ in range(min(count, len(pairs))):
        place = min(range(len(pairs)), key=lambda place: sum(uses[entry["image"]] for entry in pairs[place]))
        chosen.append(pairs.pop(place))
        uses.update({entry["image"]: uses[entry["image"]] + 1 for entry in chosen[-1]})
    return chosen


def score_bundles(bundles: Mapping[str, Path], pairs: Sequence[ScanPair], machine: Machine) -> dict[str, list[Scores]]:
    """The `scores` of a `Comparison`."""
    scores: dict[str, list[Scores]] = {name: [{} for _ in pairs] for name in (UNREGISTERED, *bundles)}
    pipelines = {}
    for name, root in bundles.items():
        with _going_on(f"Not scored with {name}"):
            pipelines[name] = Registrar(root, machine.device, progress=False).pipeline
    for place, pair in enumerate(progress_bar("Comparing", machine.progress, pairs)):
        with _going_on("Not scored"):
            inputs, volumes = read_pair(*pair), None
            for name, pipeline in pipelines.items():
                with _going_on(f"Not scored with {name}"):
                    result = pipeline(inputs.fixed, inputs.moving, inputs.fixed_mask, inputs.moving_mask)
                    volumes = volumes or result.volumes
                    scores[UNREGISTERED][place], scores[name][place] = before_and_after(result, inputs, volumes)
    return scores


def were_trained_on(pairs: Sequence[ScanPair], training: Collection[Entry]) -> bool:
    """Whether any of the pairs' scans, or another of the same patient, is among `training`."""
    known = {entry.get(key) for entry in training for key in ("image", "patient")} - {None}
    return any(entry.get(key) in known for pair in pairs for entry in pair for key in ("image", "patient"))


def as_rows(comparison: Comparison, pairs: Sequence[ScanPair]) -> list[dict[str, Any]]:
    """One for each pair and bundle. They name the scans."""
    return [
        {"fixed": scan_name(fixed["image"]), "moving": scan_name(moving["image"]), "bundle": bundle, **rows[place]}
        for place, (fixed, moving) in enumerate(pairs)
        for bundle, rows in comparison.scores.items()
    ]


@contextmanager
def _going_on(consequence: str) -> Iterator[None]:
    """A bundle that refuses these scans must not cost the user the training."""
    try:
        yield
    except InputError as error:
        notify(f"{consequence}: {error}")
