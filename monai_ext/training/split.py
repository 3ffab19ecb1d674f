"""Setting subjects aside for validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from monai_ext.data.listing import Entry, list_scans
from monai_ext.data.pairing import natural_pairs
from monai_ext.errors import InputError

_PARTNERS = 20


class SubjectSplit:
    """A data set's `training` and `validation` scans, with no patient on both sides.

    Args:
        dataset_dir: anything that `list_scans` accepts.
        validation_share: of the subjects; at least two scans. With 0, all train, and some of them stand in.
        seed: chooses them.
        pairs: `"subjects"` pairs scans of different subjects, even if the data set lists visits. `"visits"` insists
            on visits. By default the data set decides.
    """

    def __init__(
        self, dataset_dir: str | Path | None, validation_share: float = 0.2, seed: int = 0, pairs: str | None = None
    ) -> None:
        if pairs not in (None, "visits", "subjects"):
            raise InputError(f"--pairs must be visits or subjects, got {pairs!r}")
        if not isinstance(validation_share, (int, float)) or not 0 <= validation_share < 1:
            raise InputError(f"--validation_share must be at least 0 and below 1, got {validation_share!r}")
        self.training: list[Entry] = []
        self.validation: list[Entry] = []
        if dataset_dir is None:  # MONAI's tools build a config without data, to check it.
            return
        entries = list_scans(dataset_dir)
        if pairs == "visits" and kind_of_pairs(entries) != pairs:
            raise InputError(f"{dataset_dir}: it has no visits to pair; give each scan's patient, or list the pairs")
        subjects = group_by_subject(entries)
        subjects = [subjects[index] for index in np.random.default_rng(seed).permutation(len(subjects))]
        # An atlas that is in every pair has to train, and so do labels while they are scarce.
        uses = Counter(image for entry in entries for image in entry.get("partners", []))
        uses.update({entry["image"]: len(entry.get("partners", [])) for entry in entries})
        usual = np.median(list(uses.values()))
        scarce = sum(bool(entry.get("label")) for entry in entries) < 5
        subjects.sort(key=lambda scans: any(uses[s["image"]] > 2 * usual or (scarce and s.get("label")) for s in scans))

        are_strangers = pairs == "subjects" and kind_of_pairs(entries) != pairs
        count = max(1 if len(subjects[0]) > 1 and not are_strangers else 2, round(validation_share * len(subjects)))
        self.validation = [scan for scans in subjects[:count] for scan in scans]
        self.training = [entry for entry in entries if not validation_share or entry not in self.validation]
        if are_strangers:
            self.training = _between_subjects(subjects[count:] if validation_share else subjects)
            self.validation = _between_subjects(subjects[:count])
        if len(self.training) < 2 or (are_strangers and not natural_pairs(self.training)):
            raise InputError(f"{dataset_dir}: {len(subjects)} subjects are too few to train and validate; five will do")


def kind_of_pairs(entries: Sequence[Entry]) -> str:
    """`"visits"` if most of the `natural_pairs` are of one subject, otherwise `"subjects"`."""
    subject = {scan["image"]: number for number, scans in enumerate(group_by_subject(entries)) for scan in scans}
    within = [subject[entries[a]["image"]] == subject[entries[b]["image"]] for a, b in natural_pairs(entries)]
    return "visits" if 2 * sum(within) > len(within) else "subjects"


def group_by_subject(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Listed pairs that fall into separate clusters are visits; one large cluster is pairs between subjects."""
    clusters = DisjointSet(entry["image"] for entry in entries)
    for entry in entries:
        for partner in entry.get("partners", []):
            if partner in clusters:
                clusters.merge(entry["image"], partner)
    are_visits = max(map(len, clusters.subsets()), default=0) <= len(entries) / 2
    subjects: dict[str, list[Entry]] = {}
    for entry in entries:
        key = entry.get("patient") or (clusters[entry["image"]] if are_visits else entry["image"])
        subjects.setdefault(key, []).append(entry)
    return list(subjects.values())


def _between_subjects(subjects: list[list[Entry]]) -> list[Entry]:
    """Their scans, whose partners are now scans of the following subjects."""
    paired: list[Entry] = []
    for number, scans in enumerate(subjects):
        others = (subjects[number + 1 :] + subjects[:number])[:_PARTNERS]
        for visit, scan in enumerate(scans):
            partners = [other[visit % len(other)]["image"] for other in others]
            paired.append(scan | Entry(patient=scans[0].get("patient") or scans[0]["image"], partners=partners))
    return paired
