"""What a file of points says about its coordinate system and its unit.

One rule holds for titles, comments and cells alike: a text that mentions either must say nothing else, in words that
are known here. So "in RAS coordinates" is followed, and "converted from RAS" or "lesions over 1 cm" is refused.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

import numpy as np


def words(text: str) -> set[str]:
    """In lower case; both `x_ras` and `xRAS` are two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text.replace("\u00b5", "u").replace("\u03bc", "u"))
    return set(re.findall(r"[^\W\d_]+", spaced.lower()))


_MILLIMETERS = {
    name: size
    for size, short, long in ((1e-3, "um", "micro"), (1.0, "mm", "milli"), (10.0, "cm", "centi"), (1e3, "m", ""))
    for name in (short, *(f"{long}{word}" for word in ("meter", "meters", "metre", "metres")))
} | {"micron": 1e-3, "microns": 1e-3}
_SYSTEMS = {"lps": np.ones(3), "ras": np.array([-1.0, -1.0, 1.0])}
_INDICES = words("voxel voxels vox vx pixel pixels pix px index indices indexes idx ijk")
_NOT_READ = words("nm dm inch inches normalized normalised") | {
    "".join(code) for axes in itertools.permutations(("lr", "ap", "is")) for code in itertools.product(*axes)
} - {*_SYSTEMS, "air", "ali", "lip", "pir", "sal", "sar", "spl", "ira", "ria", "sla"}
_SUBJECTS = words("unit units system coordinatesystem coordsys space frame orientation convention")
_FILLERS = words(
    "a all and are as axes axis c center centre control coord coordinate coordinates coords fiducial fiducials fixed "
    "given in is l landmark landmarks length loc location moving of p patient physical point points pos position "
    "positions pt r reference s scanner the ucum value values world x xyz y z"
)
_NOT_ALONE = {"m", "index", "indices", "indexes", "idx"}
"""In free text these mostly mean something else."""


@dataclass(frozen=True)
class Frame:
    """The systems and units stated so far. Without any, points are in LPS millimeters."""

    systems: frozenset[str] = frozenset()
    sizes: frozenset[float] = frozenset()

    def stating(self, text: str) -> Frame:
        """With a text that is about the coordinates, such as an axis's title or a cell of a `unit` column."""
        found = words(text)
        if found & _INDICES:
            raise ValueError(f"{text!r} states voxel indices, which tools count differently; give millimeters")
        if unknown := found - {*_MILLIMETERS, *_SYSTEMS} - _SUBJECTS - _FILLERS:
            raise ValueError(
                f"{text!r} is not understood at {min(unknown)!r}; state only LPS or RAS, and mm, cm, m or um"
            )
        if found & _MILLIMETERS.keys() and re.search(r"\d", text):
            raise ValueError(f"{text!r} has a number beside its unit; state only mm, cm, m or um")
        sizes = {_MILLIMETERS[word] for word in found & _MILLIMETERS.keys()}
        frame = Frame(self.systems | (found & _SYSTEMS.keys()), self.sizes | sizes)
        if len(frame.systems) > 1 or len(frame.sizes) > 1:
            raise ValueError(f"{text!r} contradicts another statement of the coordinate system or the unit")
        return frame

    def answering(self, text: str) -> Frame:
        """As `stating`, for a text that has to name a system or a unit."""
        if Frame().stating(text) == Frame():
            raise ValueError(f"{text!r} names neither LPS nor RAS, and none of mm, cm, m and um")
        return self.stating(text)

    def remarking(self, text: str) -> Frame:
        """With free text, such as a comment, which counts only if it mentions a system or a unit."""
        if is_subject(re.split("[:=]", text)[0]) and re.search("[:=]", text):
            return self.answering(text)
        spelled = re.search(
            r"\b(right|left)\W+(anterior|posterior)\b|(\bin |[(\[])m\b|\bindices\b", text, re.IGNORECASE
        )
        return self.stating(text) if spelled or mentions_frame(text) else self

    def to_lps(self, points: np.ndarray) -> np.ndarray:
        """`(N, 3)` in LPS millimeters."""
        return np.asarray(points * _SYSTEMS[min(self.systems, default="lps")] * min(self.sizes, default=1.0))


def mentions_frame(text: str) -> bool:
    return bool(words(text) & ({*_MILLIMETERS, *_SYSTEMS} | _INDICES | _NOT_READ) - _NOT_ALONE)


def is_subject(title: str) -> bool:
    """Whether a title or key, such as `unit` or `CoordinateSystem`, is about the coordinates and nothing else."""
    return bool(words(title) & _SUBJECTS) and words(title) <= _SUBJECTS | _FILLERS


def is_statement(text: str) -> bool:
    """Whether a text is a system or a unit and nothing else, as `(cm)` is and `size_cm` or `2 cm` is not."""
    rest = {word for word in words(text) - {"m"} if not mentions_frame(word)}
    return (
        (mentions_frame(text) or bool(re.search(r"[(\[]m[)\]]", text)))
        and rest <= _SUBJECTS | _FILLERS
        and not re.search(r"\d", text)
    )
