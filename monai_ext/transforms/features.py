"""MONAI transforms that describe one channel-first image."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import Tensor

from monai_ext.networks import FoerstnerPoints, MINDFeatures
from monai_ext.transforms.meta import channel_first, like


class MIND(Transform):
    """Replaces each channel of a `(C, I, J, K)` image by its twelve `MINDFeatures`, whose arguments it takes."""

    def __init__(self, dilation: int = 1, noise: float = 0.01) -> None:
        self.features = MINDFeatures(dilation, noise)

    def __call__(self, image: Any) -> MetaTensor:
        image = channel_first(image)
        return like(self.features(image.as_tensor()[:, None]).flatten(0, 1), image)


class MINDd(MapTransform):
    """`MIND` for each of `keys`."""

    def __init__(
        self, keys: KeysCollection, dilation: int = 1, noise: float = 0.01, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = MIND(dilation, noise)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        return data | {key: self.transform(data[key]) for key in self.key_iterator(data)}


class Foerstner(Transform):
    """Returns `(count, 3)` voxel indices of well-spread corners of a `(1, I, J, K)` image; see `FoerstnerPoints`."""

    def __init__(self, count: int = 512, sigma: float = 1.4, window: int = 5) -> None:
        if count < 1:
            raise ValueError(f"count must be positive, got {count}.")
        self.count = count
        self.points = FoerstnerPoints(sigma=sigma, window=window)

    def __call__(self, image: Any) -> Tensor:
        values = channel_first(image, 1).as_tensor().to(torch.float32)
        return self.points.locate(values[None], self.count)[0].t()


class Foerstnerd(MapTransform):
    """Adds the `Foerstner` points of each of `keys`, under that key and `_points`."""

    def __init__(
        self,
        keys: KeysCollection,
        count: int = 512,
        sigma: float = 1.4,
        window: int = 5,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = Foerstner(count, sigma, window)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        return data | {f"{key}_points": self.transform(data[key]) for key in self.key_iterator(data)}
