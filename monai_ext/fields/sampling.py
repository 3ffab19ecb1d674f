"""Reading a volume at positions between its voxels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def voxel_grid(shape: Sequence[int], device: torch.device | None = None) -> Tensor:
    """Return `(1, 3, I, J, K)`: each voxel's own index, channel c along axis c."""
    axes = [torch.arange(size, dtype=torch.float32, device=device) for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]


def affine_positions(matrix: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `(1, 3, I, J, K)`: where a `(3, 4)` or `(4, 4)` matrix takes each voxel index, in its output's units."""
    i, j, k = (
        matrix[:3, axis, None] * torch.arange(size, dtype=matrix.dtype, device=matrix.device)
        for axis, size in enumerate(shape)
    )
    return ((i + matrix[:3, 3:])[:, :, None, None] + j[:, None, :, None] + k[:, None, None, :])[None]


def map_vectors(matrix: Tensor, field: Tensor) -> Tensor:
    """Change the axes and units of a `(B, 3, I, J, K)` field by the linear part of a `(3, 3)` or `(4, 4)` matrix."""
    i, j, k = matrix[:3, :3, None, None, None].unbind(1)
    return (i * field[:, :1]).addcmul_(j, field[:, 1:2]).addcmul_(k, field[:, 2:])


def is_inside(positions: Tensor, shape: Sequence[int]) -> Tensor:
    """Return `(B, 1, ...)`: whether `(B, 3, ...)` voxel positions fall in a voxel of the volume, by ITK's rule."""
    i, j, k = ((along >= -0.5) & (along < size - 0.5) for along, size in zip(positions.split(1, 1), shape, strict=True))
    return i & j & k


def clamp_inside(positions: Tensor, shape: Sequence[int]) -> Tensor:
    """Move `(B, 3, ...)` voxel positions to the nearest that lie between the volume's outermost voxels."""
    return torch.stack([positions[:, axis].clamp(0, size - 1) for axis, size in enumerate(shape)], dim=1)


def sample(volume: Tensor, positions: Tensor, mode: str = "bilinear") -> Tensor:
    """Interpolate a volume. Beyond its edge, the edge's value continues.

    Args:
        volume: `(B, C, I, J, K)`, floating point.
        positions: `(B, 3, ...)`, in voxels of `volume`, channel c along axis c.
        mode: `"bilinear"` or `"nearest"`.

    Returns:
        `(B, C, ...)`, in float32 at least.
    """
    batch, channels, *shape = volume.shape
    dtype = torch.promote_types(volume.dtype, torch.float32)
    flat = positions.flatten(2).to(dtype)
    grid = torch.stack([flat[:, axis] * (2 / max(shape[axis] - 1, 1)) - 1 for axis in (2, 1, 0)], dim=-1)
    # On the CPU grid_sample gives each batch item one thread, so a lone volume is split into several.
    count = grid.shape[1]
    parts = torch.get_num_threads() if batch == 1 and volume.device.type == "cpu" else 1
    if count % parts:
        grid = F.pad(grid, (0, 0, 0, -count % parts))
    values = F.grid_sample(
        volume.to(dtype).expand(batch * parts, -1, -1, -1, -1),
        grid.view(batch * parts, 1, 1, math.ceil(count / parts), 3),
        mode=mode,
        padding_mode="border",
        align_corners=True,
    )
    values = values.view(batch, parts, channels, -1).transpose(1, 2).flatten(2)
    return values[..., :count].reshape(batch, channels, *positions.shape[2:])


def warp(volume: Tensor, field: Tensor, mode: str = "bilinear") -> Tensor:
    """Return `out(x) = volume(x + field(x))` for a `(B, C, I, J, K)` volume and a `(B, 3, I, J, K)` field in voxels."""
    return sample(volume, voxel_grid(field.shape[2:], field.device) + field, mode)
