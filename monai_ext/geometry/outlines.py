"""From closed outlines to a 2D mask and back. An outline is `(N, 2)` in the mask's pixel indices."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

_BESIDE_THE_CENTERS = 0.2


def bounding_box(array: np.ndarray) -> tuple[list[int], list[int]] | None:
    """Along each axis, the first index with a value other than 0, and one past the last; `None` if there is none."""
    axes = range(array.ndim)
    found = [np.flatnonzero(array.any(tuple(other for other in axes if other != axis))) for axis in axes]
    return ([int(one[0]) for one in found], [int(one[-1]) + 1 for one in found]) if len(found[0]) else None


def fill_outlines(outlines: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centers lie inside an odd number of the outlines, so that one inside another is a hole."""
    starts, ends = np.concatenate(outlines), np.concatenate([np.roll(outline, -1, 0) for outline in outlines])
    first, last = (
        np.ceil(end(starts[:, 1], ends[:, 1])).clip(0, shape[1]).astype(int) for end in (np.minimum, np.maximum)
    )
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = np.arange(len(edges)) - np.repeat(np.cumsum(counts) - counts - first, counts)
    start, step = starts[edges], (ends - starts)[edges]
    columns = np.ceil(start[:, 0] + (rows - start[:, 1]) * step[:, 0] / step[:, 1]).clip(0, shape[0]).astype(int)
    crossings = np.zeros((shape[1], shape[0] + 1), bool)
    np.logical_xor.at(crossings, (rows, columns), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1].T


def trace_outlines(mask: np.ndarray) -> list[np.ndarray]:
    """One outline for each connected part, halfway between its pixels and those outside.

    A hole is joined to it by a channel without width. Programs differ on what an outline inside another means.
    """
    from contourpy import contour_generator

    generator = contour_generator(z=np.pad(mask.T, 1).astype(float), fill_type="OuterOffset")
    outlines = []
    for points, offsets in zip(*generator.filled(0.5, 1.5), strict=True):
        outline, *holes = (np.round(points[start : stop - 1] - 1, 6) for start, stop in itertools.pairwise(offsets))
        for hole in sorted(holes, key=lambda hole: hole[:, 1].min()):
            outline = _with_hole(outline, hole)
        outlines.append(_corners(outline))
    return outlines


def _with_hole(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """The channel runs from the hole's top straight up to the outline, which holds every higher hole already."""
    hole = np.roll(hole, -hole[:, 1].argmin(), 0)
    is_above = (outline[:, 0] == hole[0, 0]) & (outline[:, 1] < hole[0, 1])
    end = np.where(is_above, outline[:, 1], -np.inf).argmax()
    channel = np.array([outline[end], hole[0]]) + _BESIDE_THE_CENTERS * np.array([[1, 1.5], [1, -1.5]])
    return np.concatenate([outline[: end + 1], channel, hole, hole[:1], channel[::-1], outline[end:]])


def _corners(outline: np.ndarray) -> np.ndarray:
    before, after = outline - np.roll(outline, 1, 0), np.roll(outline, -1, 0) - outline
    return np.asarray(outline[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9])
