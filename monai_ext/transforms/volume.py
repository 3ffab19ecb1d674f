"""A scan reduced to its usable part, at a bounded size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monai_ext.data import Grid, Scan
from monai_ext.errors import InputError
from monai_ext.fields import is_inside, resize, sample, shrunk_shape
from monai_ext.fields.device import in_chunks
from monai_ext.fields.table import VoxelTable
from monai_ext.transforms.intensity import clip_to_window, to_unit_range

_MAX_VOXELS = 8_000_000
_BELOW_AIR = -1500
"""CT scanners pad their round field of view with one value, such as -2048 or -3024."""


@dataclass(frozen=True, eq=False)
class Volume:
    """A `(1, C, I, J, K)` image in [0, 1], the `(1, 1, I, J, K)` mask of where it holds data, and their grid.

    `organs` are the probabilities that a network found in it, on a grid of their own.
    """

    image: Tensor
    mask: Tensor
    grid: Grid
    organs: Volume | None = None

    @classmethod
    def from_scan(
        cls,
        scan: Scan,
        mask: Scan | None = None,
        device: torch.device | None = None,
        window: Sequence[float] | None = None,
    ) -> Volume:
        """Leave out padding, non-finite voxels and whatever lies outside `mask`, which may have a grid of its own.

        `window` gives the values that become 0 and 1, such as Hounsfield units; without it, percentiles do.
        """
        usable = _usable_voxels(scan, mask)
        if window is not None:
            scan = clip_to_window(scan, window)
        box = _content_box(scan.array, usable)
        grid = scan.grid.box([span.start for span in box], [span.stop for span in box])
        values, usable = scan.array[box], usable[box]
        if _is_flat(values, usable):
            raise InputError(f"{scan.name}: the image is blank" + (f" inside {mask.name}" if mask else ""))
        weight = torch.from_numpy(usable).float()[None, None]
        image = to_unit_range(values, usable, window)[None, None].mul_(weight)

        shape = _shape_at(grid, (grid.volume / _MAX_VOXELS) ** (1 / 3))
        image, weight = (resize(part, shape).to(device).contiguous() for part in (image, weight))
        return cls(image if usable.all() else _fill_gaps(image, weight), weight, grid.resized(shape))

    def foreground(self) -> Grid:
        """The box that is left without the outer slices of air and noise, with a little room around it."""
        start, stop = [], []
        for axis, size in enumerate(self.grid.shape):
            others = [other for other in range(3) if other != axis]
            contrast = self.image[0, 0].amax(others) - self.image[0, 0].amin(others)
            kept = (contrast >= 0.1 * contrast.max()).nonzero().flatten().tolist()
            room = 2 + size // 50
            start.append(max(kept[0] - room, 0))
            stop.append(min(kept[-1] + 1 + room, size))
        return self.grid.box(start, stop)

    def moved(self, transform: np.ndarray) -> Volume:
        """The same voxels after a 4x4 transform of RAS millimeters."""
        return Volume(self.image, self.mask, self.grid.moved(transform), self.organs and self.organs.moved(transform))

    def reduced(self, spacing: float) -> Volume:
        """Averaged along each axis that is much finer than `spacing` millimeters, so that sampling does not alias."""
        shape = _shape_at(self.grid, spacing / 1.5)
        return Volume(resize(self.image, shape), resize(self.mask, shape), self.grid.resized(shape), self.organs)

    def resampled(self, grid: Grid, field: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the image and the mask on `grid`, averaged first if that is much coarser than this volume.

        With a `(1, 3, *grid.shape)` field in voxels of `grid`, they are read at `x + field(x)`.
        """
        return self.reduced(grid.spacing.min()).sampled(grid, field)

    def sampled(self, grid: Grid, field: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As `resampled`, without averaging."""
        if field is None and grid.matches(self.grid):
            return self.image, self.mask
        positions = grid.positions_in(self.grid, self.image.device, field)
        if self.image.shape[1] > 1:
            table = VoxelTable(self.image)
            rows = in_chunks(lambda part: table(part.t()[None])[0], positions[0].flatten(1).t(), self.image.shape[1])
            image, mask = rows.view(1, *grid.shape, -1).movedim(-1, 1), sample(self.mask, positions)
        else:
            image, mask = sample(torch.cat([self.image, self.mask], dim=1), positions).split(1, dim=1)
        return image, mask * is_inside(positions, self.grid.shape)


def _shape_at(grid: Grid, spacing: float) -> tuple[int, ...]:
    """The shape at which no axis is finer than `spacing` millimeters."""
    sizes = np.round(grid.shape * np.minimum(grid.spacing / spacing, 1))
    return tuple(max(2, int(size)) for size in sizes)


def _usable_voxels(scan: Scan, mask: Scan | None) -> np.ndarray:
    usable = np.isfinite(scan.array)
    lowest = np.fmin.reduce(scan.array, axis=None)
    if lowest <= _BELOW_AIR:
        usable &= scan.array > lowest
    if mask is not None:
        inside = mask.resampled(scan.grid, nearest=True) > 0
        if not inside.any():
            raise InputError(f"{mask.name}: the mask is empty, or does not overlap {scan.name}")
        usable &= inside
    if not usable.any():
        raise InputError(f"{scan.name}: the image is blank")
    return usable


def _content_box(values: np.ndarray, usable: np.ndarray) -> tuple[slice, ...]:
    """The box left without the outer slices that are unusable or constant; resampling and padding leave such slices."""
    box = []
    for axis in range(3):
        others = tuple(other for other in range(3) if other != axis)
        varies = np.fmax.reduce(values, axis=others) > np.fmin.reduce(values, axis=others)
        kept = np.flatnonzero(usable.any(axis=others) & varies)
        box.append(slice(kept[0], kept[-1] + 1) if len(kept) > 1 else slice(0, values.shape[axis]))
    # A uniform block on a uniform background is nothing but its outline.
    return tuple(slice(0, size) for size in values.shape) if _is_flat(values[*box], usable[*box]) else tuple(box)


def _is_flat(values: np.ndarray, usable: np.ndarray) -> bool:
    slices = (values[..., k][usable[..., k]] for k in range(values.shape[2]))
    seen: set[float] = set()
    for found in slices:
        if found.size:
            seen |= {found.min(), found.max()}
        if len(seen) > 1:
            return False
    return True


def _fill_gaps(weighted: Tensor, weight: Tensor) -> Tensor:
    """Continue an image, given as `image * weight`, smoothly into its gaps, so that their outline is not an edge."""
    shape = weighted.shape[2:]
    if max(shape) <= 2:
        return weighted + (1 - weight) * weighted.sum() / weight.sum()
    coarse = shrunk_shape(shape, 2)
    coarse_weight = resize(weight, coarse)
    boost = 1 / coarse_weight.clamp(min=0.25)
    return weighted + (1 - weight) * resize(_fill_gaps(resize(weighted, coarse) * boost, coarse_weight * boost), shape)
