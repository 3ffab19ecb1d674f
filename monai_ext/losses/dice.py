"""The overlap of label maps through a field."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.fields import is_inside, voxel_grid
from monai_ext.fields.table import VoxelTable
from monai_ext.losses.segmentation import UNLABELED


class WarpedDiceLoss(nn.Module):
    """One minus the mean Dice of the fixed labels and the linearly warped one-hot moving labels.

    Its cost does not grow with the number of labels. Only those in both maps count; without any, the loss is 0.
    """

    def forward(self, field: Tensor, fixed: Tensor, moving: Tensor) -> Tensor:
        """Score a `(B, 3, I, J, K)` field in voxels, fixed to moving.

        The maps are `(B, 1, I, J, K)`: 0 for background, classes up to 254, or `UNLABELED`. A voxel that is unlabeled
        on either side, or leaves the volume, is left out.
        """
        positions = voxel_grid(field.shape[2:], field.device) + field
        corners, weights = VoxelTable(moving).corners(positions)
        here, there = fixed.reshape(-1, 1).long(), moving.flatten()[corners].long()
        inside = is_inside(positions, field.shape[2:]).reshape(-1, 1)
        shares = weights * ((here != UNLABELED) & inside & (there != UNLABELED))
        # One table for each pair holds how much of each fixed class meets each moving class.
        cells = (here * 256 + there).view(len(field), -1)
        table = shares.new_zeros(len(field), 256**2).scatter_add(1, cells, shares.reshape(len(field), -1))
        table = table.view(-1, 256, 256)
        dice = 2 * table.diagonal(dim1=1, dim2=2) / (table.sum(1) + table.sum(2) + 1e-3)
        shared = (_holds(fixed) & _holds(moving))[:, 1:UNLABELED]
        return ((1 - dice[:, 1:UNLABELED]) * shared).sum() / shared.sum().clamp(min=1)


def _holds(classes: Tensor) -> Tensor:
    empty = torch.zeros(len(classes), 256, dtype=torch.bool, device=classes.device)
    return empty.scatter(1, classes.flatten(1).long(), True)
