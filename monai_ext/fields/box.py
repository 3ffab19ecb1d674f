"""Sums over a cube around each voxel."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from monai_ext.fields.device import full_precision


def box_sum(volume: Tensor, size: int) -> Tensor:
    """Sum `(..., I, J, K)` over a cube of odd `size` voxels, with zeros outside. It is its own adjoint."""
    rows, columns, depth = volume.shape[-3:]
    with full_precision(volume):
        # With K as its channels, a depthwise convolution covers I and J ten times as fast as two matrix products.
        planes = volume.reshape(-1, rows, columns, depth).movedim(-1, 1)
        planes = F.conv2d(planes, volume.new_ones(depth, 1, size, size), padding=size // 2, groups=depth)
        return (planes.movedim(1, -1) @ _band(volume, -1, size)).reshape(volume.shape)


def box_shares(volume: Tensor, size: int) -> Tensor:
    """Return `(I, J, K)`: one over the number of voxels that `box_sum` adds up."""
    i, j, k = (1 / _band(volume, axis, size).sum(0) for axis in (-3, -2, -1))
    return (i[:, None] * j)[..., None] * k


def _band(volume: Tensor, axis: int, size: int) -> Tensor:
    return volume.new_ones(volume.shape[axis], volume.shape[axis]).triu_(-(size // 2)).tril_(size // 2)
