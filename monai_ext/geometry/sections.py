"""A body that is known by its cuts in parallel planes, each of which stands for a slab. All is in RAS millimeters."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_ext.geometry.grid import Grid
from monai_ext.geometry.outlines import fill_outlines
from monai_ext.geometry.scan import Scan
from monai_ext.geometry.slices import ROUNDING_MM, Slices, on_plane

_WIDEST_SPACING_MM = 12
_FINE_MM, _FINEST_MM = 1.25, 0.25
_AMPLE_VOXELS = 2**27
_MOST_PLANES_PER_SLAB = 5
_PARALLEL = 0.005
"""The sine of the largest angle between planes that count as parallel."""


@dataclass(frozen=True, eq=False)
class OutlineCut:
    """Closed `(N, 3)` outlines in one plane."""

    outlines: list[np.ndarray]

    @cached_property
    def points(self) -> np.ndarray:
        return np.concatenate(self.outlines)

    def on(self, grid: Grid) -> np.ndarray:
        to_voxels = np.linalg.inv(grid.affine)
        return fill_outlines(
            [apply_affine(to_voxels, outline)[:, :2].round(6) for outline in self.outlines], grid.shape
        )


@dataclass(frozen=True, eq=False)
class PixelCut:
    """A 2D mask, and its plane as a grid that is one voxel deep."""

    mask: np.ndarray
    plane: Grid

    @cached_property
    def points(self) -> np.ndarray:
        corners = itertools.product(*((-0.5, size - 0.5) for size in self.mask.shape), [0])
        return np.asarray(apply_affine(self.plane.affine, list(corners)))

    def on(self, grid: Grid) -> np.ndarray:
        return on_plane(self.mask, self.plane, grid, False, nearest=True)


@dataclass(frozen=True, eq=False)
class Sections:
    """`cuts` in order along a unit `normal`, and as `(cuts, 2)` how far each one's slab reaches down and up."""

    cuts: Sequence[OutlineCut | PixelCut]
    normal: np.ndarray
    reach: np.ndarray

    @cached_property
    def centers(self) -> np.ndarray:
        return np.array([cut.points.mean(0) for cut in self.cuts])

    @property
    def heights(self) -> np.ndarray:
        return np.asarray(self.centers @ self.normal)

    def with_spacing(self, spacings: Sequence[float]) -> Sections:
        """Cuts meet halfway, unless the gap is wider than the `spacings` that slices had, or than those around it."""
        gaps = np.diff(self.heights)
        beside = np.maximum([0, *gaps], [*gaps[1:], 0, 0])[: len(gaps)]
        is_joined = (gaps < 1.4 * max(spacings)) & (gaps < 1.5 * np.maximum(beside, min(spacings)))
        halves = np.array([np.nan, *np.where(is_joined, gaps / 2, np.nan), np.nan])
        reach = np.column_stack([halves[:-1], halves[1:]])
        reach = np.where(np.isnan(reach), reach[:, ::-1], reach)
        return replace(self, reach=np.nan_to_num(reach, nan=min(spacings) / 2))

    def on_slices(self, slices: Slices) -> Sections | None:
        """Each cut stands for one of these slices; `None` unless each lies on its own."""
        if not is_parallel(slices.normal, self.normal):
            return None
        across = _toward(slices.normal, self.normal)
        levels, heights = np.sort(slices.origins @ across), self.centers @ across
        beyond = np.pad(levels, 1, "reflect", reflect_type="odd")
        edges = (beyond[1:] + beyond[:-1]) / 2
        is_within = (edges[0] < heights) & (heights < edges[-1])
        places = np.searchsorted(edges, heights[is_within]) - 1
        misses = np.abs(levels[places] - heights[is_within]) / np.diff(edges)[places]
        if (misses > 0.25).any() or len(set(places)) < len(places):
            return None
        reach = self.reach.copy()
        reach[is_within] = np.column_stack([levels[places] - edges[places], edges[places + 1] - levels[places]])
        return replace(self, reach=reach)

    def corners(self) -> np.ndarray:
        """`(N, 3)` points that enclose it."""
        ends = zip(self.cuts, self.reach * [-1, 1], strict=True)
        return np.concatenate([cut.points + end * self.normal for cut, both in ends for end in both])

    def mask(self, grid: Grid) -> tuple[tuple[slice, ...], np.ndarray]:
        """The box of `grid` that it reaches, and which voxels of that box have their centers in it."""
        voxels = apply_affine(np.linalg.inv(grid.affine), self.corners())
        start = np.clip(np.floor(voxels.min(0)), 0, grid.shape).astype(int)
        stop = np.clip(np.ceil(voxels.max(0)) + 1, start, grid.shape).astype(int)
        spans, box = tuple(map(slice, start, stop)), grid.box(start, stop)
        result = np.zeros(box.shape, bool, order="F")
        if not result.size:
            return spans, result
        across = grid.affine[:3, 2] / grid.spacing[2]
        if not is_parallel(across, self.normal):
            own = enclosing_grid([self], grid)
            inner, values = self.mask(own)
            own = own.box(*zip(*((span.start, span.stop) for span in inner), strict=True))
            return spans, Scan(values.view(np.uint8), own, "").resampled(box, nearest=True).view(bool)
        across = _toward(across, self.normal)
        # Where two slabs meet, or one ends, exactly on a voxel's center, rounding must not decide.
        levels = Slices.of(box).origins @ across + 0.004 * grid.spacing[2]
        heights = self.centers @ across
        lows, highs = heights - self.reach[:, 0], heights + self.reach[:, 1]
        highs[:-1] = np.where(lows[1:] - highs[:-1] < 0.1 * self.reach[:-1, 1], lows[1:], highs[:-1])
        for cut, low, high in zip(self.cuts, lows, highs, strict=True):
            if (is_covered := (low <= levels) & (levels < high)).any():
                result[..., is_covered] = cut.on(box)[..., None]
        return spans, result


def is_parallel(first: np.ndarray, second: np.ndarray) -> bool:
    """For unit vectors, in either sense."""
    return bool(np.linalg.norm(np.cross(first, second)) < _PARALLEL)


def slice_spacings(bodies: Sequence[Sections], at_least_twice: bool = True) -> list[float]:
    """The gaps between cuts that can be a scan's slice spacing; surely so if they occur twice in a row."""
    found: list[float] = []
    for body in bodies:
        gaps = np.diff(body.heights)
        if at_least_twice:
            gaps = gaps[1:][np.abs(np.diff(gaps)) < np.minimum(ROUNDING_MM, gaps[1:] / 4)]
        found += gaps[gaps <= _WIDEST_SPACING_MM].tolist()
    return found


def enclosing_grid(bodies: Sequence[Sections], like: Grid | None = None, pixels: Grid | None = None) -> Grid:
    """A grid around these bodies, with a plane through each cut.

    Args:
        bodies: of which the first gives the planes' direction.
        like: if it has planes in that direction, each of its pixel centers is one of the result's too.
        pixels: a plane whose pixels the result has instead.
    """
    normal, corners = bodies[0].normal, np.concatenate([body.corners() for body in bodies])
    axes, origin = (pixels.affine[:3, :2], pixels.affine[:3, 3]) if pixels else _lattice(normal, like)
    normal = _toward(np.cross(*axes.T) / np.linalg.norm(np.cross(*axes.T)), normal)
    first, step = _planes([body for body in bodies if is_parallel(body.normal, bodies[0].normal)], normal)
    origin = origin + (first - origin @ normal) * normal

    def around(axes: np.ndarray) -> Grid:
        one = Grid((1, 1, 1), from_matvec(np.column_stack([axes, step * normal]), origin))
        voxels = apply_affine(np.linalg.inv(one.affine), corners)
        start, stop = np.floor(voxels.min(0) + 0.6), np.ceil(voxels.max(0) + 0.4)
        if pixels:
            start, stop = np.minimum(start, [0, 0, np.inf]), np.maximum(stop, [*pixels.shape[:2], -np.inf])
        return one.box(start, np.maximum(stop, start + 2))

    if pixels:
        return around(axes)
    finer = (around(axes / parts) for parts in range(subdivision(axes, _FINEST_MM), 1, -2))
    return next((grid for grid in finer if np.prod(grid.shape, dtype=float) <= _AMPLE_VOXELS), None) or around(axes)


def subdivision(axes: np.ndarray, finest: float = _FINE_MM / 2) -> int:
    """Into how many parts a pixel with these `(3, 2)` axes can be cut each way; odd, so that its center stays one."""
    return max(1, int((np.linalg.norm(axes, axis=0).max() / finest + 1) // 2) * 2 - 1)


def _toward(direction: np.ndarray, other: np.ndarray) -> np.ndarray:
    return direction if direction @ other > 0 else -direction


def _lattice(normal: np.ndarray, like: Grid | None) -> tuple[np.ndarray, np.ndarray]:
    """The `(3, 2)` axes of pixels across `normal`, and the center of one."""
    for axis in range(3):
        if like and is_parallel(like.affine[:3, axis] / like.spacing[axis], normal):
            return np.delete(like.affine[:3, :3], axis, 1), like.affine[:3, 3]
    first = np.eye(3)[np.abs(normal).argmin()]
    first = (first - first @ normal * normal) / np.sqrt(1 - (first @ normal) ** 2)
    return np.column_stack([first, np.cross(normal, first)]) * _FINE_MM, np.zeros(3)


def _planes(bodies: Sequence[Sections], normal: np.ndarray) -> tuple[float, float]:
    """The height of one plane, and the step between them: that of the cuts if it is even, and else much finer."""
    heights = np.concatenate([body.centers @ normal for body in bodies])
    thickness = np.concatenate([body.reach.sum(1) for body in bodies])
    first, extent = heights.min(), np.ptp(heights)
    usual = np.median(thickness[thickness < 1.2 * thickness.min()])
    step = extent / round(extent / usual) if extent > usual / 2 else usual
    places = (heights - first) / step
    if max(np.abs(places - places.round()).max(), np.abs(thickness / step - 1).max()) < 0.15:
        return first, step
    return first, step / _MOST_PLANES_PER_SLAB
