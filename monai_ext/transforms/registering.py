"""MONAI transforms that align a pair of `(1, I, J, K)` `MetaTensor`s."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ext.inferers import PreAlignment, prepare_volume
from monai_ext.io import read_scan
from monai_ext.registrar import Registrar
from monai_ext.transforms.field_tensors import field_like
from monai_ext.transforms.meta import channel_first, grid_of, like


class PreAlign(Transform):
    """Returns the moving image with its affine changed so that it lies on the fixed one. No voxel is resampled."""

    def __init__(self, pre_alignment: PreAlignment | None = None) -> None:
        self.pre_alignment = pre_alignment or PreAlignment()

    def __call__(self, fixed: Any, moving: Any) -> MetaTensor:  # type: ignore[override]
        return self.moved(moving, self.estimate(fixed, moving))

    def estimate(self, fixed: Any, moving: Any) -> np.ndarray:
        """The rigid 4x4 matrix from the fixed image to the moving one, in RAS millimeters."""
        here, there = (
            prepare_volume(read_scan(channel_first(image, 1)), device=image.device) for image in (fixed, moving)
        )
        return self.pre_alignment.polish(here, there, self.pre_alignment(here, there), rigid=True)

    @staticmethod
    def moved(image: Any, estimate: np.ndarray) -> MetaTensor:
        """Any image of the moving space, placed on the fixed one."""
        image = channel_first(image)
        return like(image.as_tensor(), image, grid_of(image).moved(np.linalg.inv(estimate)))


class PreAlignd(MapTransform):
    """`PreAlign` moves all of `keys`, such as an image and its labels, by what it finds for the first of them."""

    def __init__(
        self,
        keys: KeysCollection = "moving",
        fixed_key: str = "fixed",
        pre_alignment: PreAlignment | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.fixed_key = fixed_key
        self.transform = PreAlign(pre_alignment)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        estimate = self.transform.estimate(data[self.fixed_key], data[self.keys[0]])
        return data | {key: self.transform.moved(data[key], estimate) for key in self.key_iterator(data)}


class Register(Transform):
    """Returns a bundle's `(3, I, J, K)` field, in voxels of the fixed image and with its metadata, for `ApplyField`.

    Args:
        bundle: see `Registrar`.
        device: the CPU by default, because the workers of a `DataLoader` cannot use CUDA.
    """

    def __init__(self, bundle: str | Path = "general", device: str = "cpu") -> None:
        self.registrar = Registrar(bundle, device, progress=False)

    def __call__(self, fixed: Any, moving: Any) -> MetaTensor:  # type: ignore[override]
        fixed, moving = channel_first(fixed, 1), channel_first(moving, 1)
        field = field_like(self.registrar(fixed, moving).field[0], fixed)
        field.meta["moving_filename"] = moving.meta.get("filename_or_obj", "")
        return field


class Registerd(MapTransform):
    """Adds the field that `Register` finds under `field_key`."""

    def __init__(
        self,
        fixed_key: str = "fixed",
        moving_key: str = "moving",
        field_key: str = "field",
        bundle: str | Path = "general",
        device: str = "cpu",
    ) -> None:
        super().__init__((fixed_key, moving_key))
        self.field_key = field_key
        self.transform = Register(bundle, device)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, self.field_key: self.transform(*(data[key] for key in self.keys))}
