"""Which scans of a data set are registered with each other."""

from __future__ import annotations

from collections.abc import Sequence

from monai_ext.data.listing import Entry

Pair = tuple[int, int]
"""The places of the fixed and the moving scan in a list."""


def listed_pairs(entries: Sequence[Entry]) -> list[Pair]:
    """The pairs that the data set names, if both scans are among `entries`."""
    places = {entry["image"]: place for place, entry in enumerate(entries)}
    return [
        (place, places[partner])
        for place, entry in enumerate(entries)
        for partner in entry.get("partners", [])
        if partner in places
    ]


def ordered_pairs(entries: Sequence[Entry], same_patient: bool) -> list[Pair]:
    """Each scan with the next in the list, then with the one after that, so that any beginning is balanced."""
    patients = [entry.get("patient") or entry["image"] for entry in entries]
    pairs = ((first, (first + lap) % len(entries)) for lap in range(1, len(entries)) for first in range(len(entries)))
    return [pair for pair in pairs if (patients[pair[0]] == patients[pair[1]]) == same_patient]


def natural_pairs(entries: Sequence[Entry]) -> list[Pair]:
    """The listed pairs; or else the visits of each patient; or else all pairs."""
    return listed_pairs(entries) or ordered_pairs(entries, True) or ordered_pairs(entries, False)
