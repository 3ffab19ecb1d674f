"""Separable linear filters, each applied as three matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ext.fields.device import full_precision, upload


def filter_axes(volume: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Multiply each of the last three axes by its `(new size, old size)` matrix; `None` leaves an axis alone."""
    along_i, along_j, along_k = matrices
    with full_precision(volume):
        volume = volume.to(torch.promote_types(volume.dtype, torch.float32))
        if volume.ndim == 5 and volume.shape[1] > 4 and volume.stride(1) == 1:
            return _filter_channels_last(volume, matrices)
        if along_i is not None:
            volume = (along_i.to(volume.dtype) @ volume.flatten(-2)).unflatten(-1, volume.shape[-2:])
        if along_j is not None:
            volume = along_j.to(volume.dtype) @ volume
        if along_k is not None:
            volume = volume @ along_k.to(volume.dtype).t()
    return volume


def _filter_channels_last(volume: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Changing the layout would take longer than the filter."""
    rows = volume.movedim(1, -1)
    for axis, matrix in enumerate(matrices, 1):
        if matrix is not None:
            product = matrix.to(rows.dtype) @ rows.reshape(rows.shape[:axis].numel(), rows.shape[axis], -1)
            rows = product.view(*rows.shape[:axis], -1, *rows.shape[axis + 1 :])
    return rows.movedim(-1, 1)


def smooth(volume: Tensor, sigma: float | Sequence[float]) -> Tensor:
    """Blur `(..., I, J, K)` with a Gaussian, `sigma` in voxels (one, or one per axis). Constants stay constant."""
    sigmas = sigma if isinstance(sigma, Sequence) else [sigma] * 3
    axes = zip(volume.shape[-3:], sigmas, strict=True)
    return filter_axes(volume, [_gaussian(size, width, volume.device) if width > 0 else None for size, width in axes])


def resize(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample `(..., I, J, K)` to `shape` over the same extent: linearly when enlarging, by area when shrinking."""
    axes = zip(volume.shape[-3:], shape, strict=True)
    return filter_axes(volume, [_resampler(old, new, volume.device) if old != new else None for old, new in axes])


def interpolation_matrix(positions: Tensor, size: int) -> Tensor:
    """Return `(N, size)` for `filter_axes`: linear interpolation at N voxel positions; the edge's value continues."""
    index = torch.arange(size, device=positions.device)
    return (1 - (positions.clamp(0, size - 1)[:, None] - index).abs()).clamp(min=0)


def resize_field(field: Tensor, shape: Sequence[int]) -> Tensor:
    """Carry a `(B, 3, I, J, K)` field in voxels to a grid of `shape` over the same extent, in that grid's voxels."""
    scaled = [field[:, axis] * (new / field.shape[2 + axis]) for axis, new in enumerate(shape)]
    return resize(torch.stack(scaled, dim=1), shape)


def resize_positions(positions: Tensor, old: Sequence[int], new: Sequence[int]) -> Tensor:
    """Carry `(B, 3, ...)` voxel positions from a grid of shape `old` to one of shape `new` over the same extent."""
    return torch.stack([(positions[:, axis] + 0.5) * (new[axis] / old[axis]) - 0.5 for axis in range(3)], dim=1)


def shrunk_shape(shape: Sequence[int], factor: float) -> tuple[int, ...]:
    """The shape of a grid `factor` times as coarse, with two voxels or more on each axis."""
    return tuple(max(2, round(size / factor)) for size in shape)


def laplacian(volume: Tensor) -> Tensor:
    """Sum the second differences of `(..., I, J, K)` over its axes, per voxel squared; nothing crosses the edge."""
    total = torch.zeros_like(volume)
    for axis in (-3, -2, -1):
        slope = volume.diff(dim=axis)
        total.narrow(axis, 0, slope.shape[axis]).add_(slope)
        total.narrow(axis, 1, slope.shape[axis]).sub_(slope)
    return total


def _distances(size: int) -> Tensor:
    index = torch.arange(size, dtype=torch.float32)
    return (index[:, None] - index).abs()


# Cached matrices must be ordinary tensors, or one call under inference mode would break all later training.
@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    distance = _distances(size)
    weights = torch.exp(-0.5 * (distance / sigma) ** 2) * (distance <= 3 * sigma + 0.5)
    return upload(F.normalize(weights, p=1), device)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _resampler(old: int, new: int, device: torch.device) -> Tensor:
    """Each new voxel averages the old ones it covers; a cover one old voxel wide is linear interpolation."""
    centers = (torch.arange(new, dtype=torch.float64)[:, None] + 0.5) * (old / new)
    half_width = max(old / new, 1) / 2
    edges = torch.arange(old, dtype=torch.float64)
    covered = torch.minimum(centers + half_width, edges + 1) - torch.maximum(centers - half_width, edges)
    return upload(F.normalize(covered.clamp(min=0), p=1), device)
