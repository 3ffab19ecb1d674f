"""A deformation as two halves that meet midway, so that neither image is favored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.fields.algebra import compose
from monai_ext.fields.filters import resize_field
from monai_ext.fields.inversion import FieldSolver
from monai_ext.fields.sampling import clamp_inside, sample, warp


class Halves(NamedTuple):
    """Two `(B, 3, I, J, K)` fields in voxels of one grid, which take each midway point to its place in an image."""

    to_fixed: Tensor
    to_moving: Tensor

    @classmethod
    def still(cls, shape: Sequence[int], like: Tensor) -> Halves:
        return cls(*like.new_zeros(2, len(like), 3, *shape))

    @classmethod
    def one_sided(cls, field: Tensor) -> Halves:
        """Of a field from fixed to moving, with the fixed image staying as it is."""
        return cls(torch.zeros_like(field), field)

    @classmethod
    def split(cls, field: Tensor) -> Halves:
        """Of a field from fixed to moving. Each midway point lies on the straight line between its two places."""
        back = -field / 2
        for _ in range(8):
            back = back.lerp(-warp(field, back) / 2, 0.7)
        return cls(back, compose(field, back))

    def joined(self, places: Tensor) -> Tensor:
        """The field from fixed to moving of a batch of one, at `(1, 3, ...)` voxel positions.

        Beyond the grid, its edge's vectors continue.
        """
        places = clamp_inside(places, self.to_fixed.shape[2:])
        guess = places - sample(self.to_fixed, places - sample(self.to_fixed, places))
        midway = FieldSolver(self.to_fixed).solve(places[0].flatten(1), guess[0].flatten(1), steps=8).view_as(places)
        return sample(self.to_moving - self.to_fixed, midway)

    def swapped(self) -> Halves:
        return Halves(self.to_moving, self.to_fixed)

    def each(self, function: Callable[[Tensor], Tensor]) -> Halves:
        return Halves(*map(function, self))

    def resized(self, shape: Sequence[int]) -> Halves:
        return self if tuple(shape) == self.to_fixed.shape[2:] else self.each(lambda half: resize_field(half, shape))
