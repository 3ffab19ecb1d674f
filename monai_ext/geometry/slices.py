"""Parallel slices at any places, as after a gantry tilt or a change of spacing, and a regular grid for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from nibabel.affines import from_matvec

from monai_ext.geometry.grid import Grid

ROUNDING_MM = 0.18
"""How far two positions that were rounded to 0.1 mm can be off against each other."""
_ROUNDING_OF_DIRECTIONS = 2e-4
_MOST_PLANES_PER_SLICE = 6
_AMPLE_VOXELS = 2**26


@dataclass(frozen=True, eq=False)
class Slices:
    """Where an array's voxels lie, in RAS millimeters.

    Attributes:
        size: the voxels of one slice, along its two axes.
        axes: `(3, 2)`: the steps from one of them to the next.
        origins: `(K, 3)`: each slice's first voxel, in order along the normal.
        axis: the axis of the array that counts the slices.
    """

    size: tuple[int, ...]
    axes: np.ndarray
    origins: np.ndarray
    axis: int = 2

    @classmethod
    def of(cls, grid: Grid, axis: int = 2) -> Slices:
        others = [other for other in range(3) if other != axis]
        origins = grid.affine[:3, 3] + np.arange(grid.shape[axis])[:, None] * grid.affine[:3, axis]
        return cls(tuple(grid.shape[other] for other in others), grid.affine[:3, others], origins, axis)

    @classmethod
    def of_sheared(cls, grid: Grid) -> Slices:
        """The slices are those across the coarsest axis that is oblique to another."""
        directions = grid.affine[:3, :3] / grid.spacing
        slant = np.abs(directions.T @ directions - np.eye(3)).max(0)
        return cls.of(grid, max(range(3), key=lambda axis: (slant[axis] > slant.max() / 2, grid.spacing[axis], axis)))

    @cached_property
    def normal(self) -> np.ndarray:
        """Of unit length, from the first slice toward the last."""
        normal = np.cross(*self.axes.T) / np.linalg.norm(np.cross(*self.axes.T))
        return np.asarray(-normal if (self.origins[-1] - self.origins[0]) @ normal < 0 else normal)

    @cached_property
    def heights(self) -> np.ndarray:
        """Of each slice along the normal."""
        return np.asarray(self.origins @ self.normal)

    def plane(self, index: int) -> Grid:
        """One slice as a grid that is one voxel deep."""
        return Grid((*self.size, 1), from_matvec(np.column_stack([self.axes, self.normal]), self.origins[index]))

    @cached_property
    def is_even(self) -> bool:
        """Whether the spacing is the same throughout, but for rounding."""
        even, step = np.linspace(self.heights[0], self.heights[-1], len(self.heights), retstep=True)
        return bool(np.abs(self.heights - even).max() <= min(max(ROUNDING_MM, 0.02 * step), 0.25 * step))

    @cached_property
    def is_regular(self) -> bool:
        """Whether the voxels are those of `grid` already, but for rounding."""
        sideways = np.linalg.norm(np.cross(self.origins - self.origins[0], self.normal), axis=1).max()
        spacing = np.linalg.norm(self.axes, axis=0)
        slack = min(ROUNDING_MM + _ROUNDING_OF_DIRECTIONS * np.ptp(self.heights), spacing.min())
        return self.is_even and sideways <= slack and abs(np.dot(*self.axes.T)) <= 1e-3 * spacing.prod()

    @cached_property
    def grid(self) -> Grid:
        """Perpendicular and evenly spaced, with the slices' pixel size, around all of them; in the array's order."""
        order = np.insert([0, 1], self.axis, 2)
        return Grid(tuple(self._upright.shape[axis] for axis in order), self._upright.affine[:, [*order, 3]])

    @cached_property
    def _upright(self) -> Grid:
        count = len(self.origins)
        if not self.is_even:
            count = even_count(self.heights, max(2 * count, _AMPLE_VOXELS // int(np.prod(self.size))))
        step = self.normal * np.ptp(self.heights) / (count - 1)
        if self.is_regular:
            return Grid((*self.size, count), from_matvec(np.column_stack([self.axes, step]), self.origins[0]))
        first, second = self.axes.T
        second = second - first * (first @ second) / (first @ first)
        one = Grid((1, 1, 1), from_matvec(np.column_stack([first, second, step]), self.origins[0]))
        bounds = np.array([self.plane(index).bounds_in(one) for index in range(len(self.origins))])[..., :2]
        start, stop = np.floor(bounds.min((0, 1)) + 0.501), np.ceil(bounds.max((0, 1)) + 0.499)
        return one.box([*start, 0], [*stop, count])

    def resampled(self, array: np.ndarray, fill: float, nearest: bool = False) -> np.ndarray:
        """Return a 3D array on `grid`: linearly as float32, or from the `nearest` voxel in its own type."""
        array, upright = np.moveaxis(array, self.axis, 2), self._upright
        result = np.empty(upright.shape, array.dtype if nearest else np.float32, order="F")

        @lru_cache(2)
        def shifted(index: int) -> np.ndarray:
            return on_plane(array[..., index], self.plane(index), upright, fill, nearest)

        levels = np.linspace(self.heights[0], self.heights[-1], upright.shape[2])
        places = np.arange(len(levels)) if self.is_even else np.interp(levels, self.heights, range(len(self.heights)))
        for level, place in enumerate(places.tolist()):
            result[..., level] = _between(shifted, round(place) if nearest else place)
        return np.moveaxis(result, 2, self.axis)


def on_plane(pixels: np.ndarray, plane: Grid, target: Grid, fill: float, nearest: bool) -> np.ndarray:
    """Return `target.shape[:2]`: the 2D `pixels` of `plane`, as seen along the third axis of a parallel grid."""
    from scipy import ndimage

    matrix = target.index_map(plane)[:2, [0, 1, 3]]
    if np.abs(matrix - matrix.round()).max() < 1e-5:
        matrix = matrix.round()
    i, j = np.ogrid[: target.shape[0], : target.shape[1]]
    places = np.array([first * i + second * j + start for first, second, start in matrix.tolist()])
    if nearest or np.array_equal(matrix, matrix.round()):
        values = pixels[
            *(
                np.floor(along + 0.5).astype(int).clip(0, size - 1)
                for along, size in zip(places, pixels.shape, strict=True)
            )
        ]
    else:
        values = ndimage.map_coordinates(pixels.astype(np.float32), places, order=1, mode="nearest")
    is_inside = ((places >= -0.5) & (places < np.reshape(pixels.shape, (2, 1, 1)) - 0.5)).all(0)
    return np.where(is_inside, values, pixels.dtype.type(fill) if nearest else np.float32(fill))


def even_count(heights: np.ndarray, most: int) -> int:
    """How few evenly spaced planes from the first to the last of these `heights` have one close to each of them."""
    gaps, extent = np.diff(heights), np.ptp(heights)
    nearest_gap = np.minimum([*gaps, np.inf], [np.inf, *gaps])
    counts = np.arange(len(heights), max(min(most, _MOST_PLANES_PER_SLICE * len(heights)), len(heights)) + 1)
    misses = []
    for count in counts:
        places = (heights - heights[0]) / extent * (count - 1)
        misses.append((np.abs(places - places.round()) * extent / (count - 1) / nearest_gap).max())
    return int(counts[np.argmax(np.array(misses) <= max(0.05, min(misses)))])


def _between(slice_at: Callable[[int], np.ndarray], place: float) -> np.ndarray:
    if abs(place - round(place)) < 1e-3:
        return slice_at(round(place))
    share = place % 1
    return (1 - share) * slice_at(int(place)) + share * slice_at(int(place) + 1)
