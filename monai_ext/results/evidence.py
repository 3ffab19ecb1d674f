"""What the pipeline learned about a pair while choosing how to register it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """The scores are those of `inferers.trial`: about 0.3 to 0.9 between subjects, and up to 2 within one.

    Attributes:
        score: of the chosen start.
        rival: of the best start in a quite different position, as chance achieves it; `None` if none was needed.
        mirror: of the best mirror image.
        is_clear: whether the score was so high that the scans plainly show the same structures.
        turn_degrees: how far the chosen start turns the moving scan from what its header says.
        size: of the moving scan's anatomy over the fixed scan's.
        same_contrast: whether edges agree in their sign, at least after an inversion. One subject's CT and
            other scan never count as such.
        inverted: whether the moving scan's contrast was inverted.
        without_fill: whether regions of one value were taken as unscanned.
        headers_hold: whether no start was better than the headers as they are.
        is_pinpointed: whether a small part, such as a mask, fits best of all places just where the headers put it.
        detail: the correlation of fine detail that had not been fitted.
        freedom: the share of the scan where a free deformation matched that detail better than a stiff one.
        disagreement: how far the search from fixed to moving and the one back differ, in voxels of its grid.
        voxel_mm: the voxel size of the grid on which the pair was deformed.
    """

    score: float
    rival: float | None
    mirror: float
    is_clear: bool
    turn_degrees: float
    size: float
    same_contrast: bool
    inverted: bool
    without_fill: bool
    headers_hold: bool
    is_pinpointed: bool
    detail: float | None = None
    freedom: float | None = None
    disagreement: float | None = None
    voxel_mm: float = 0.0

    @property
    def shares_detail(self) -> bool:
        """As two scans of one subject do, and strangers' do not."""
        return (self.detail or 0) > 0.33

    @property
    def is_one_subject(self) -> bool:
        return self.is_clear or self.shares_detail

    @property
    def is_turned(self) -> bool:
        """By more than a patient's posture explains."""
        return self.turn_degrees > 30

    @property
    def is_resized(self) -> bool:
        """By more than adults differ."""
        return not 1 / 1.45 < self.size < 1.45

    def notes(self) -> list[str]:
        """Where the result overrules the headers, in plain words."""
        notes = []
        if self.is_turned:
            notes.append(
                f"The headers' orientation was overruled: the scans match when one is turned by {self.turn_degrees:.0f}"
                " degrees. Check each scan's patient position."
            )
        if self.is_resized:
            notes.append(f"The moving scan's anatomy is {self.size:.2f} times as large. Check each scan's voxel size.")
        return notes
