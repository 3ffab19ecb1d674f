"""Local volume change, and the removal of folds."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ext.fields.filters import smooth


def jacobian_determinant(field: Tensor) -> Tensor:
    """Return `(B, 1, I, J, K)`: det J of `x + field(x)` for a `(B, 3, I, J, K)` field in voxels.

    It is moving volume over fixed volume; zero or less is a fold. Differences are central, one-sided at the edge.
    """
    columns = [_slopes(field, 2 + axis) for axis in range(3)]
    for axis, column in enumerate(columns):
        column[:, axis] += 1
    return _dot(columns[0], _cross(columns[1], columns[2]))[:, None]


def unfold(field: Tensor, floor: float = 0.02) -> Tensor:
    """Smooth a `(B, 3, I, J, K)` field in voxels just where it folds, until det J is positive everywhere.

    The first attempts also lift it above `floor`. Insisting on that would flatten a region that is truly compressed.

    All eight corners of each cell are checked, which also covers finer grids that the field is interpolated to, and so
    is the field's continuation beyond the edge.
    """
    for attempt in itertools.count():
        folded = _smallest_corner_determinant(field.detach()) <= floor * 0.3 ** max(0, attempt - 5)
        if not folded.any():
            break
        # Widening the blur bounds the number of attempts: in the limit the field is a translation.
        sigma = 0.7 * 1.15**attempt
        nearby = (smooth(folded.float(), sigma) * 16 * sigma**3).clamp(max=1)
        field = torch.lerp(field, smooth(field, sigma), nearby)
    return field


def _slopes(field: Tensor, dim: int) -> Tensor:
    """As `torch.gradient`, with fewer passes over memory."""
    size, slopes = field.shape[dim], torch.empty_like(field)
    slopes.narrow(dim, 1, size - 2).copy_(field.narrow(dim, 2, size - 2)).sub_(field.narrow(dim, 0, size - 2)).mul_(0.5)
    for edge, first in ((0, 0), (size - 1, size - 2)):
        slopes.narrow(dim, edge, 1).copy_(field.narrow(dim, first, 2).diff(dim=dim))
    return slopes


def _smallest_corner_determinant(field: Tensor) -> Tensor:
    """Return `(B, 1, I, J, K)`: the least det J over each voxel's eight choices of one-sided differences."""
    padded = F.pad(field, [1] * 6, mode="replicate")
    sides = []
    for axis in range(3):
        line = padded[(..., *(slice(None) if other == axis else slice(1, -1) for other in range(3)))]
        column = line.diff(dim=2 + axis)
        column[:, axis] += 1
        sides.append([column.narrow(2 + axis, start, field.shape[2 + axis]) for start in (0, 1)])
    normals = [_cross(j, k) for j, k in itertools.product(sides[1], sides[2])]
    return torch.stack([_dot(i, normal) for i in sides[0] for normal in normals], dim=1).amin(1, keepdim=True)


def _cross(a: Tensor, b: Tensor) -> list[Tensor]:
    return [(a[:, m] * b[:, n]).addcmul_(a[:, n], b[:, m], value=-1) for m, n in ((1, 2), (2, 0), (0, 1))]


def _dot(a: Tensor, b: Sequence[Tensor]) -> Tensor:
    return (a[:, 0] * b[0]).addcmul_(a[:, 1], b[1]).addcmul_(a[:, 2], b[2])
