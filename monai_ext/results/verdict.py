"""Telling a doubtful result from a plausible one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from monai_ext.results import signs
from monai_ext.results.evidence import Evidence
from monai_ext.results.organs import is_recognized
from monai_ext.results.warped_pair import WarpedPair

_LEAST_OVERLAP = 0.25
_LEAST_MARGIN, _MIRROR_LEAD = 1.18, 0.06
_MOST_DISAGREEMENT, _MOST_EXTREME = 1.25, 0.25
_LEAST_LIKENESS, _LEAST_PEAK = 0.22, 0.12
"""Any two scans can be bent to correlate somewhat, but then a shifted result correlates about as well."""
_UNRELATED = 0.28
"""Scans of different anatomy score up to about 0.25. This only explains a doubt, and never raises one."""
_BETTER_ELSEWHERE = 0.1
_LEAST_ORGAN_DICE = 0.6
_LEAST_DICE, _MOST_DICE_LOST, _MOST_LANDMARK_MM = 0.25, 0.1, 15.0


@torch.no_grad()
def find_doubts(pair: WarpedPair, evidence: Evidence | None = None) -> list[str]:
    """The reasons, in plain words, not to trust a result, as far as the scans show them."""
    if evidence and evidence.mirror > evidence.score + _MIRROR_LEAD * max(1, 2 * evidence.score):
        return ["The scans match clearly better when one is mirrored; check left and right in their headers."]
    if (overlap := signs.overlap_share(pair)) < _LEAST_OVERLAP:
        return [f"The scans hardly overlap: {100 * overlap:.0f} % of the smaller one."]
    # Neither comes about by chance, so each outweighs the weaker signs.
    is_proven = bool(evidence and (evidence.shares_detail or evidence.is_pinpointed))
    doubts = [] if is_proven else [*_about_organs(pair), *(_about_rivals(pair, evidence) if evidence else ())]
    if (extreme := signs.extreme_volume_share(pair)) > _MOST_EXTREME:
        doubts.append(f"{100 * extreme:.0f} % of the tissue is folded, or grows or shrinks more than fourfold.")
    likeness = signs.likeness(pair)
    if likeness.gain > _BETTER_ELSEWHERE:
        doubts.insert(0, f"The scans match better when the result is shifted by about {likeness.shift_mm:.0f} mm.")
    elif not is_proven and (likeness.correlation < _LEAST_LIKENESS or likeness.peak < _LEAST_PEAK):
        doubts.append("The scans have little structure in common after registration; they may show different anatomy.")
    if doubts and not is_proven and evidence and evidence.rival and max(evidence.score, evidence.rival) < _UNRELATED:
        doubts.insert(0, "The scans match poorly in every position. Check that they show the same part of the body.")
    return doubts


def doubts_from_truth(metrics: dict[str, Any], voxel_mm: float) -> list[str]:
    """The reasons that the user's labels and landmarks give, from the `overlap` and `landmarks` of the metrics."""
    doubts = []
    before, after = (metrics.get("overlap", {}).get(stage, {}).get("dice") for stage in ("before", "after"))
    if after is not None and after < max(_LEAST_DICE, (before or 0) - _MOST_DICE_LOST):
        doubts.append(f"The given labels overlap poorly: their Dice is {after:.2f}, and was {before or 0:.2f}.")
    before, after = (metrics.get("landmarks", {}).get(stage, {}).get("tre_mm") for stage in ("before", "after"))
    if after is not None and after > min(_MOST_LANDMARK_MM, before) + voxel_mm:
        doubts.append(f"The given landmarks are {after:.1f} mm apart, and were {before:.1f} mm.")
    return doubts


def _about_organs(pair: WarpedPair) -> list[str]:
    doubts = [
        f"The {role} scan does not clearly show the anatomy that this bundle was trained on."
        for role, volume in (("fixed", pair.fixed), ("moving", pair.moving))
        if not is_recognized(volume.organs)
    ]
    if not doubts and signs.organ_agreement(pair) < _LEAST_ORGAN_DICE:
        doubts.append("The organs that the bundle finds in the two scans do not line up.")
    return doubts


def _about_rivals(pair: WarpedPair, evidence: Evidence) -> Iterator[str]:
    if evidence.rival and evidence.score < _LEAST_MARGIN * evidence.rival:
        yield "The scans match about as well, or better, in a quite different position."
    # A search that follows organs has nothing to agree on between them.
    if pair.fixed.organs is None and (evidence.disagreement or 0) > _MOST_DISAGREEMENT:
        yield "Matching the moving scan to the fixed one and the reverse disagree."
