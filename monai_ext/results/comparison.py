"""Whether a trained bundle is worth using: its scores beside those of the bundles that the user already had."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from monai_ext.data import PairInputs
from monai_ext.geometry import Volume
from monai_ext.results.registration import Registration
from monai_ext.results.scoring import as_row, score_registration, score_similarity
from monai_ext.results.warped_pair import WarpedPair

UNREGISTERED = "unregistered"
Scores = dict[str, float]


class _Measure(NamedTuple):
    title: str
    sign: int
    least_gain: float


MEASURES = {
    "tre_mm": _Measure("landmark error in mm", -1, 0.05),
    "dice": _Measure("Dice", 1, 0.005),
    "lncc": _Measure("local correlation", 1, 0.01),
}
"""The most telling first."""
FOLDED = "folded_percent"
_MUCH_FOLDING, _STEADY = 0.1, 2 / 3


@dataclass(frozen=True)
class Comparison:
    """Several bundles' scores on the same pairs.

    Attributes:
        scores: for `UNREGISTERED` and for each bundle, those of each pair. A pair that a bundle refused has none.
        trained: the bundle that is in question.
        flattered: the bundles that have learned from some of these subjects.
    """

    scores: Mapping[str, Sequence[Scores]]
    trained: str
    flattered: Sequence[str] = ()

    @property
    def pairs(self) -> int:
        return len(self.scores[self.trained])

    @property
    def measure(self) -> str | None:
        """The one that decides."""
        return next((name for name in MEASURES if self._places(name)), None)

    def means(self) -> dict[str, Scores]:
        """Each is over the same pairs for all bundles; a bundle that lacks one of those has no mean."""
        values = {one: {name: self._values(one, name) for name in (*MEASURES, FOLDED)} for one in self.scores}
        return {one: {name: float(v.mean()) for name, v in own.items() if len(v)} for one, own in values.items()}

    def table(self) -> list[str]:
        """The `means`, in Markdown that also reads well on a terminal."""
        means = self.means()
        titles = {name: measure.title for name, measure in MEASURES.items()} | {FOLDED: "folded %"}
        titles = {name: title for name, title in titles.items() if any(name in own for own in means.values())}
        rows = [[f"Mean of {self.pairs} pair{'s' * (self.pairs != 1)}", *titles.values()]]
        rows += [[bundle, *(f"{own[n]:.3f}" if n in own else "" for n in titles)] for bundle, own in means.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]

    def choice(self) -> str | None:
        """The bundle to use; `None` if these pairs cannot tell."""
        return self._verdict()[0]

    def advice(self) -> list[str]:
        """The `choice` and its reason in plain words, then whatever weakens it."""
        sentences = [self._verdict()[1]]
        for bundle in self._bundles:
            if refused := sum(not row for row in self.scores[bundle]):
                sentences.append(f"With {bundle}, {refused} of these pairs could not be registered.")
        if self.flattered:
            sentences.append(
                f"Some of these subjects were also trained on, which flatters {' and '.join(self.flattered)}."
            )
        if self.measure == "lncc":
            sentences.append("Without labels or landmarks only the images' likeness is scored, which is weak evidence.")
        if self.pairs < 5:
            sentences.append("So few pairs give only a rough idea.")
        return sentences

    @property
    def _bundles(self) -> list[str]:
        return [bundle for bundle in self.scores if bundle != UNREGISTERED]

    def _places(self, measure: str) -> list[int]:
        return [n for n in range(self.pairs) if any(measure in self.scores[bundle][n] for bundle in self._bundles)]

    def _values(self, bundle: str, measure: str) -> np.ndarray:
        values = [self.scores[bundle][place].get(measure) for place in self._places(measure)]
        return np.array([] if None in values else values)

    def _verdict(self) -> tuple[str | None, str]:
        name, means, trained = self.measure, self.means(), self.trained
        rivals = [bundle for bundle in self._bundles if bundle != trained and name in means[bundle]]
        if name is None or not rivals:
            return None, "No other bundle could be scored on these pairs, so there is nothing to compare with."
        title, sign, least_gain = MEASURES[name]
        rival = max(rivals, key=lambda bundle: sign * means[bundle][name])
        if name not in means[trained]:
            return rival, f"Use {rival}: {trained} could not be scored."
        gains = sign * (self._values(trained, name) - self._values(rival, name))
        wins = int((gains > 0).sum())
        if gains.mean() <= 0:
            best, reason = rival, f"{trained} does no better"
        elif gains.mean() < least_gain or wins < _STEADY * len(gains):
            best, reason = rival, f"{trained} is not clearly better"
        elif means[trained][FOLDED] > means[rival][FOLDED] + _MUCH_FOLDING:
            best, reason = rival, f"{trained} gains by folding the tissue"
        else:
            best, reason = trained, f"it does better than {rival}"
        figures = (
            f"The mean {title} is {means[trained][name]:.3f} with {trained} and {means[rival][name]:.3f} with {rival}; "
            f"{trained} leads on {wins} of {len(gains)} pairs."
        )
        if best in self.flattered:
            return None, f"These pairs cannot tell which bundle to use; evaluate on other subjects. {figures}"
        return best, f"Use {best}: {reason}. {figures}"


def before_and_after(result: Registration, inputs: PairInputs, volumes: Sequence[Volume]) -> tuple[Scores, Scores]:
    """Each bundle scales the images in its own way, so likeness is scored on `volumes`, which are the same for all."""
    likeness = score_similarity(WarpedPair.through(result.displacement, *volumes))
    metrics, _ = score_registration(replace(result, close_up=None), inputs)  # Close-ups only refine volumes.
    row = as_row(metrics | {"similarity": likeness})
    before, after = (
        {name: row[name + suffix] for name in (*MEASURES, FOLDED) if row.get(name + suffix) is not None}
        for suffix in ("_before", "")
    )
    return before, after
