"""An image with the mask of where it holds data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from monai_ext.fields import is_inside, resize, sample
from monai_ext.fields.device import in_chunks
from monai_ext.fields.gaps import fill_gaps
from monai_ext.fields.table import VoxelTable
from monai_ext.geometry.grid import Grid

_FOREGROUNDS = WeakTensorKeyDictionary()
"""Each image's, for all the places that its volume is moved to."""


@dataclass(frozen=True, eq=False)
class Volume:
    """A `(1, C, I, J, K)` image in [0, 1], the `(1, 1, I, J, K)` mask of where it holds data, and their grid.

    `organs` are the probabilities that a network found in it, on a grid of their own. `fill`, shaped like the
    mask, marks any large region of one value, which may be air or may never have been scanned. `channels` are
    further images of the same visit.
    """

    image: Tensor
    mask: Tensor
    grid: Grid
    organs: Volume | None = None
    fill: Tensor | None = None
    channels: Sequence[Volume] = ()

    def foreground(self) -> Grid:
        """The box that is left without the outer slices of air and noise, with a little room around it."""
        if self.image not in _FOREGROUNDS:
            _FOREGROUNDS[self.image] = _foreground_corners(self.image[0, 0])
        return self.grid.box(*_FOREGROUNDS[self.image])

    def moved(self, transform: np.ndarray) -> Volume:
        """The same voxels after a 4x4 transform of RAS millimeters."""
        organs, channels = self.organs and self.organs.moved(transform), [one.moved(transform) for one in self.channels]
        return replace(self, grid=self.grid.moved(transform), organs=organs, channels=channels)

    def to(self, device: torch.device) -> Volume:
        """The image and its mask alone, on `device`."""
        return Volume(self.image.to(device), self.mask.to(device), self.grid)

    def without_fill(self) -> Volume:
        """With its fill taken as unscanned."""
        if self.fill is None:
            return self
        mask = self.mask * (self.fill < 0.1)
        return Volume(fill_gaps(self.image * mask, mask), mask, self.grid, self.organs)

    def reduced(self, spacing: float) -> Volume:
        """Averaged along each axis that is much finer than `spacing` millimeters, so that sampling does not alias."""
        shape = self.grid.shape_at(spacing / 1.5)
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


def _foreground_corners(image: Tensor) -> tuple[list[int], list[int]]:
    planes = ([other for other in range(3) if other != axis] for axis in range(3))
    contrasts = torch.cat([image.amax(plane) - image.amin(plane) for plane in planes]).cpu()
    start, stop = [], []
    for contrast in contrasts.split(list(image.shape)):
        kept, room = (contrast >= 0.1 * contrast.max()).nonzero().flatten().tolist(), 2 + len(contrast) // 50
        start.append(max(kept[0] - room, 0))
        stop.append(min(kept[-1] + 1 + room, len(contrast)))
    return start, stop
