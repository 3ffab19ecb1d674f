"""The overlap of label maps through a field."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from monai_ext.data.view import UNLABELED
from monai_ext.fields import is_inside, voxel_grid


class WarpedDiceLoss(nn.Module):
    """One minus the mean Dice of the fixed labels and the linearly warped one-hot moving labels.

    Its cost does not grow with the number of labels. Only those in both maps count; without any, the loss is 0.
    """

    def forward(self, field: Tensor, fixed: Tensor, moving: Tensor) -> Tensor:
        """Score a `(B, 3, I, J, K)` field in voxels, fixed to moving.

        The maps are `(B, 1, I, J, K)`: 0 for background, classes up to 254, or `UNLABELED`. A voxel that is unlabeled
        on either side, or leaves the volume, is left out.
        """
        batch, _, *shape = field.shape
        positions = voxel_grid(shape, field.device) + field
        here = torch.where(is_inside(positions, shape), fixed, UNLABELED).flatten(1).int() * 256
        low, fractions = [], []
        for along, size in zip(positions.flatten(2).unbind(1), shape, strict=True):
            low.append(along.detach().int().clamp(0, size - 2))
            fractions.append((along - low[-1]).clamp(0, 1))
        first, labels = ((low[0] * shape[1] + low[1]) * shape[2] + low[2]).long(), moving.flatten(1).byte()
        corners = list(itertools.product((0, 1), repeat=3))
        cells = [(here + labels[:, (i * shape[1] + j) * shape[2] + k :].gather(1, first)).long() for i, j, k in corners]
        table = _Meetings.apply(cells, *fractions).view(batch, 256, 256)[:, :UNLABELED, :UNLABELED]
        dice = 2 * table.diagonal(dim1=1, dim2=2) / (table.sum(1) + table.sum(2) + 1e-3)
        shared = (_holds(fixed) & _holds(moving))[:, 1:UNLABELED]
        return ((1 - dice[:, 1:]) * shared).sum() / shared.sum().clamp(min=1)


class _Meetings(torch.autograd.Function):
    """For each pair, how much of each fixed class meets each moving class. Autograd would take three times as long."""

    @staticmethod
    def forward(context: Any, cells: list[Tensor], i: Tensor, j: Tensor, k: Tensor) -> Tensor:
        context.cells = cells
        context.save_for_backward(i, j, k)
        table = i.new_zeros(len(i), 256**2)
        planes = [a * b for a in (1 - i, i) for b in (1 - j, j)]
        for cell, (plane, depth) in zip(cells, itertools.product(planes, (1 - k, k)), strict=True):
            table.scatter_add_(1, cell, plane * depth)
        return table

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        values = [gradient.gather(1, cell) for cell in context.cells]
        slopes: list[list[Tensor]] = []
        # Interpolate one axis after another, carrying along the slopes of the axes that are done.
        for fraction in reversed(context.saved_tensors):
            slopes = [[a.lerp_(b, fraction) for a, b in zip(own[::2], own[1::2], strict=True)] for own in slopes]
            slopes.append([b.sub_(a) for a, b in zip(values[::2], values[1::2], strict=True)])
            values = [a.addcmul_(slope, fraction) for a, slope in zip(values[::2], slopes[-1], strict=True)]
        return None, *(own[0] for own in reversed(slopes))


def _holds(classes: Tensor) -> Tensor:
    empty = torch.zeros(len(classes), 256, dtype=torch.bool, device=classes.device)
    return empty.scatter(1, classes.flatten(1).long(), True)
