"""Choosing how one scan lies in another, by comparing candidates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_ext.geometry import Volume
from monai_ext.geometry.affines import degrees_between, nearest_rigid
from monai_ext.inferers.proposals import ShiftSearch, any_turns, quarter_turns, tilts
from monai_ext.inferers.sketch import Sketch
from monai_ext.inferers.trial import Candidate, Trial
from monai_ext.results.evidence import Evidence

_SIZES, _TILT_DEGREES, _ANY_TURNS = (0.62, 0.8, 1.25, 1.6), 25.0, 260
_OTHER_ORIENTATION_DEGREES, _ELSEWHERE_VOXELS = 60, 3.0
_MAX_ROUNDS, _SMALL_PART = 8, 0.01


@dataclass(frozen=True)
class Preferences:
    """How a choice among candidates is made.

    Attributes:
        bonus: the share by which a candidate has to beat a simpler one: the headers, a rigid fit, or fill as anatomy.
        turn_bonus: the same for one that overrules a header's orientation.
        clear: a score at which a pair is so plainly right that no turns and sizes are tried.
        margin: unless the best beats every other orientation by this factor, turns by any angle are tried too.
    """

    bonus: float = 0.04
    turn_bonus: float = 0.15
    clear: float = 1.0
    margin: float = 1.2


class Contest:
    """The candidates for one pair. It comes out the same whichever scan is the fixed one."""

    def __init__(self, fixed: Volume, moving: Volume, cells: int, preferences: Preferences) -> None:
        sketches = Sketch(fixed), Sketch(moving)
        self.is_swapped = goes_second(fixed, moving)
        self.small, self.large = sketches[::-1] if self.is_swapped else sketches
        self.cells, self.preferences = cells, preferences
        self.trial = Trial(self.small, self.large, cells)
        self.tried: list[Candidate] = []
        self._searches: dict[tuple[bool, int], ShiftSearch] = {}

    def decide(self) -> tuple[np.ndarray, Evidence]:
        """Return the 4x4 matrix from the fixed scan to the moving one, in RAS millimeters, and the evidence for it."""
        self._try_all()
        best = self._settled(self._best())
        if best.score < self.preferences.clear and self._mirror() < self.preferences.clear:
            is_turned = degrees_between(best.matrix, np.eye(4)) > _TILT_DEGREES
            if is_turned or best.score < self.preferences.margin * (self._rival(best) or 0):
                self._try(self._strongest(any_turns(_ANY_TURNS), "turn", 3))
                best = self._settled(self._best())
        return self._concluded(best)

    def judge(self, matrix: np.ndarray) -> Evidence:
        """The evidence for a 4x4 start of the user's. Its rivals are all the candidates that lie elsewhere."""
        matrix = self._reordered(matrix)
        given = self.trial([Candidate(matrix, "shift", without_fill) for without_fill in self._fills()])
        best = max(given, key=self._preferred)
        if best.score < self.preferences.clear:
            self._try_all()
        rivals = (one for one in self.tried if one.kind != "mirror" and self.trial.apart(one, best) > _ELSEWHERE_VOXELS)
        evidence = self._evidence(best, matrix, max((one.score for one in rivals), default=None))
        return replace(evidence, turn_degrees=0.0, size=1.0)  # The user has overruled the headers, and knows it.

    def closest(self, matrices: list[np.ndarray]) -> np.ndarray:
        """After `decide`: of 4x4 matrices from fixed to moving, the one that matches best without any deformation."""
        poses = [replace(self._best(), matrix=self._reordered(one)) for one in matrices]
        return matrices[np.argmax([one.score for one in self.trial.as_they_lie(poses)])]

    def _reordered(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix from fixed to moving as one from the smaller scan to the larger, or the reverse."""
        return np.linalg.inv(matrix) if self.is_swapped else matrix

    def _try_all(self) -> None:
        self._try_as_oriented()
        self._try(self._strongest([np.diag(1.0 - 2 * axis) for axis in np.eye(3)], "mirror"))
        if max(one.score for one in self.tried) < self.preferences.clear or self._mirror() > self._best().score:
            self._try_other_poses()

    def _try_as_oriented(self) -> None:
        for without_fill in self._fills():
            candidates = [Candidate(np.eye(4), "headers", without_fill)]
            shifts = [peak.matrix for peak in self._search(without_fill).peaks(np.eye(3))] + self._nearby(without_fill)
            self._try(candidates + [Candidate(matrix, "shift", without_fill) for matrix in shifts])

    def _try_other_poses(self) -> None:
        without_fill = self._best().without_fill
        search = self._search(without_fill)
        shifts = search.peaks(np.eye(3), 2)[1].matrix, search.closest_match()
        self._try(
            [Candidate(matrix, "shift", without_fill) for matrix in shifts]
            + self._strongest([size * np.eye(3) for size in _SIZES], "size", 2)
            + self._strongest(tilts(_TILT_DEGREES), "tilt")
            + self._strongest(quarter_turns(), "turn", 2)
        )
        if self._best().kind == "turn":  # Two mirrors make a turn, and a body is nearly its own mirror image.
            self._try(self._strongest([self._best().matrix[:3, :3] * (1 - 2 * axis) for axis in np.eye(3)], "mirror"))

    def _nearby(self, without_fill: bool) -> list[np.ndarray]:
        """A small region is too coarse in a search of the whole scan, so its surroundings get one of their own."""
        body = self.small.body
        around = body.box(-np.array(body.shape) // 2 - 4, 3 * np.array(body.shape) // 2 + 4)
        if around.volume > self.large.body.volume / 2:
            return []
        large = Sketch(self.large.volume, without_fill, around)
        return [
            ShiftSearch(self.small.unfilled if without_fill else self.small, large, self.cells // 4)
            .peaks(np.eye(3))[0]
            .matrix
        ]

    def _try(self, candidates: list[Candidate]) -> None:
        """A candidate within a voxel of one that has had its trial would end the same."""
        new: list[Candidate] = []
        for one in candidates:
            if not any(self.trial.are_alike(one, other) for other in (*self.tried, *new)):
                new.append(one)
        self.tried += self.trial(new) if new else []

    def _settled(self, best: Candidate) -> Candidate:
        """Trials reach only a few voxels, so they are repeated while that clearly pays."""
        for _ in range(_MAX_ROUNDS):
            [lying] = self.trial.as_they_lie([best])
            if lying.score > best.score * (1 - self.preferences.bonus):
                break
            [again] = self.trial([best])
            if again.score < best.score * (1 + self.preferences.bonus):
                break
            self.tried.append(best := again)
        return best

    def _concluded(self, best: Candidate) -> tuple[np.ndarray, Evidence]:
        """What the deformation can do as well by itself is left to it, because an affine fit also follows accidents."""
        center = self.small.body.center
        shift = from_matvec(np.eye(3), apply_affine(best.matrix, center) - center)
        matrices = np.eye(4), shift, nearest_rigid(best.matrix, center), best.matrix
        lying = self.trial.as_they_lie([replace(best, matrix=matrix) for matrix in matrices])
        starts = [one for one in lying if one.score > lying[-1].score / 3 or one is lying[-1]]
        scores = [one.score for one in self.trial(starts)]
        chosen = next(
            one
            for one, score in zip(starts, scores, strict=True)
            if score * (1 + self.preferences.bonus / 2) >= max(scores)
        )
        matrix = self._reordered(chosen.matrix)
        return matrix, replace(self._evidence(best, matrix, self._rival(best)), score=max(best.score, *scores))

    def _evidence(self, best: Candidate, matrix: np.ndarray, rival: float | None) -> Evidence:
        return Evidence(
            score=best.score,
            rival=rival,
            mirror=self._mirror(),
            is_clear=best.score >= self.preferences.clear,
            turn_degrees=degrees_between(matrix, np.eye(4)),
            size=float(np.cbrt(np.linalg.det(matrix))),
            # Where only some tissues swap their brightness, the edges agree better without any sign.
            same_contrast=abs(best.polarity) > best.likeness,
            inverted=-best.polarity > best.likeness,
            without_fill=best.without_fill,
            is_pinpointed=self.small.body.volume < _SMALL_PART * self.large.body.volume
            and self.trial.apart(best, replace(best, matrix=np.eye(4))) < self.trial.grid.shape[0] / 2
            and best.score > (rival or 0),
            headers_hold=bool(np.allclose(matrix, np.eye(4))),
        )

    def _best(self) -> Candidate:
        return max((one for one in self.tried if one.kind != "mirror"), key=self._preferred)

    def _preferred(self, one: Candidate) -> float:
        is_turned = degrees_between(one.matrix, np.eye(4)) > _OTHER_ORIENTATION_DEGREES / 2
        departures = (one.kind != "headers") + (one.kind == "tilt") + one.without_fill
        return one.score / (1 + self.preferences.bonus * departures + self.preferences.turn_bonus * is_turned)

    def _rival(self, best: Candidate) -> float | None:
        others = (one for one in self.tried if one.kind != "mirror")
        turned = (one.score for one in others if degrees_between(one.matrix, best.matrix) > _OTHER_ORIENTATION_DEGREES)
        return max(turned, default=None)

    def _mirror(self) -> float:
        return max((one.score for one in self.tried if one.kind == "mirror"), default=0.0)

    def _strongest(self, linears: list[np.ndarray], kind: str, count: int = 1) -> list[Candidate]:
        without_fill = self._best().without_fill
        if len(linears) > 8:  # A rougher search tells which are worth the real one.
            rough = self._search(without_fill, self.cells // 5)
            linears = sorted(linears, key=lambda linear: -rough.peaks(linear)[0].strength)[: 4 + len(linears) // 25]
        peaks = [self._search(without_fill).peaks(linear)[0] for linear in linears]
        peaks.sort(key=lambda peak: -peak.strength)
        return [Candidate(peak.matrix, kind, without_fill) for peak in peaks[:count]]

    def _search(self, without_fill: bool, cells: int | None = None) -> ShiftSearch:
        key = without_fill, cells or self.cells
        if key not in self._searches:
            small, large = (one.unfilled if without_fill else one for one in (self.small, self.large))
            self._searches[key] = ShiftSearch(small, large, key[1])
        return self._searches[key]

    def _fills(self) -> tuple[bool, ...]:
        return (False,) if self.small.volume.fill is None and self.large.volume.fill is None else (False, True)


def goes_second(fixed: Volume, moving: Volume) -> bool:
    """An order of the two scans that does not depend on their roles: by size, and among equals by brightness."""
    keys = [(float(f"{one.foreground().volume:.4g}"), float(one.image.mean())) for one in (fixed, moving)]
    return keys[0] > keys[1]
