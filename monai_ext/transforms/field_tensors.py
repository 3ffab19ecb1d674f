"""Fields as `MetaTensor`s.

MONAI's spatial transforms move a field's voxels and update its affine, but leave its vectors as they were. So a field
keeps, in its metadata, the axes that its vectors are along.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import map_vectors
from monai_ext.geometry import RAS_TO_LPS
from monai_ext.io import Displacement
from monai_ext.io.layout import LPS_VECTORS, RAS_VECTORS
from monai_ext.transforms.meta import channel_first, grid_of, like

_AXES, _STEPS_BEFORE = "vector_axes", "steps_before_field"
_KEEP_THE_AXES = re.compile("Crop|Pad|^Identity|^ToTensor")
_UPDATE_THE_AFFINE = re.compile(
    "(Rand)?(Flip|AxisFlip|Orientation|Spacing|SpatialResample|ResampleToMatch|Resize|Rotate|Rotate90|Zoom|Affine)d?"
)


def field_like(values: Tensor, image: MetaTensor) -> MetaTensor:
    """A `(3, I, J, K)` field in voxels of `image`, fixed to moving, with the image's metadata."""
    field = like(values, image)
    field.meta |= {_AXES: torch.tensor(grid_of(image).affine[:3, :3]), _STEPS_BEFORE: len(image.applied_operations)}
    return field


def displacement_of(field: Any) -> Displacement:
    """From `(3, I, J, K)`, fixed to moving: in voxels of its own grid, or as `field_like` or `LoadImage` made it."""
    field = channel_first(field, 3)
    grid, vectors = grid_of(field), field.as_tensor().detach().float().cpu()[None]
    axes = _axes(field)
    for step in _steps(field.applied_operations[int(field.meta.get(_STEPS_BEFORE, 0)) :]):
        if _KEEP_THE_AXES.search(step):
            continue
        if axes is None:
            raise InputError(
                f"the field has {step} in its history, so the axes of its vectors are unknown. If it was found after "
                "that step, pass MetaTensor(field.as_tensor(), affine=field.affine); otherwise apply it first"
            )
        if not _UPDATE_THE_AFFINE.fullmatch(step):
            raise InputError(f"the field went through {step}, after which it no longer fits its images; apply it first")
    if axes is not None:
        vectors = map_vectors(vectors.new_tensor(np.linalg.inv(grid.affine[:3, :3]) @ axes), vectors)
    return Displacement(vectors, grid)


def _axes(field: MetaTensor) -> np.ndarray | None:
    """The 3x3 matrix from the vectors' components to RAS millimeters, if the metadata tells."""
    if _AXES in field.meta:
        return np.asarray(field.meta[_AXES].cpu(), float)
    return {RAS_VECTORS: np.eye(3), LPS_VECTORS: RAS_TO_LPS[:3, :3]}.get(int(field.meta.get("intent_code", 0)))


def _steps(operations: list[dict[str, Any]]) -> Iterator[str]:
    """The classes of the transforms that took effect."""
    for operation in operations:
        if operation.get("do_transforms", True) and operation["class"] not in ("OneOf", "SomeOf", "RandomOrder"):
            yield operation["class"]
