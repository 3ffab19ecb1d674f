"""Random fields, for augmentation and for simulated visits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields.device import upload
from monai_ext.fields.filters import resize, smooth
from monai_ext.fields.sampling import voxel_grid

_NOISE_STARTS = 2**20


def smooth_noise(
    channels: int, shape: Sequence[int], period: float, rng: np.random.Generator, device: torch.device | None = None
) -> Tensor:
    """Return `(1, channels, *shape)` with a deviation of about 1, varying over about `period` voxels."""
    coarse = [2 + int(size / period) for size in shape]
    noise = upload(rng.standard_normal((1, channels, *coarse), np.float32), device)
    return resize(smooth(resize(noise, [3 * size for size in coarse]), 1.0), shape) * 2


def white_noise(shape: Sequence[int], rng: np.random.Generator, device: torch.device | None = None) -> Tensor:
    """Standard normal values, the same on every device: a random stretch of a series that is drawn once."""
    count, start = math.prod(shape), int(rng.integers(_NOISE_STARTS))
    return _noise_series(1 << count.bit_length(), device)[start : start + count].view(*shape)


@lru_cache(maxsize=4)
def _noise_series(count: int, device: torch.device | None) -> Tensor:
    return upload(np.random.default_rng(0).standard_normal(count + _NOISE_STARTS, np.float32), device)


def growth_field(
    shape: Sequence[int],
    spacing: Sequence[float],
    center: Sequence[float],
    radius: float,
    ratio: float,
    device: torch.device | None = None,
) -> Tensor:
    """Return a `(1, 3, *shape)` field in voxels that shows a ball grown to `ratio` times its volume.

    The ball lies around `center`, in voxels, and has `radius` after growing, in the unit of `spacing`. The tissue
    around it gives way and keeps its own volume.
    """
    offsets = voxel_grid(shape, device) - upload(center, device).view(3, 1, 1, 1)
    distance = (offsets * upload(spacing, device).view(3, 1, 1, 1)).square().sum(1, True).sqrt()
    inside = (radius / distance.clamp(min=radius)) ** 3
    return offsets * ((1 + inside * (1 / ratio - 1)) ** (1 / 3) - 1)
