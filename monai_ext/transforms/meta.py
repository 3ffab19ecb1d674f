"""Between MONAI's channel-first `MetaTensor`s and this package's scans and fields."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.geometry.grid import checked_grid
from monai_ext.io import read_scan
from monai_ext.io.reading import meta_placement


def channel_first(image: Any, channels: int | None = None) -> MetaTensor:
    """A `(C, I, J, K)` array or tensor as a `MetaTensor`; one without metadata has voxels of 1 mm."""
    if image.ndim != 4 or channels not in (None, image.shape[0]):
        raise InputError(f"expected a channel-first ({channels or 'C'}, I, J, K) image, got {tuple(image.shape)}")
    return image if isinstance(image, MetaTensor) else MetaTensor(image)


def grid_of(image: MetaTensor) -> Grid:
    return checked_grid(tuple(image.shape[1:]), meta_placement(image), "image")


def scans_of(image: Any) -> list[Scan]:
    """One scan for each channel."""
    image = channel_first(image)
    return [read_scan(image[channel : channel + 1]) for channel in range(len(image))]


def like(values: Tensor | np.ndarray, source: MetaTensor, grid: Grid | None = None) -> MetaTensor:
    """New `(C, I, J, K)` values with a copy of the metadata of `source`, placed on `grid` if that is given."""
    result = MetaTensor(
        torch.as_tensor(values).contiguous().to(source.device),
        meta=deepcopy(source.meta),
        applied_operations=deepcopy(source.applied_operations),
    )
    if grid is not None:
        result.affine = torch.tensor(RAS_TO_LPS @ grid.affine if source.meta.get("space") == "LPS" else grid.affine)
    return result
