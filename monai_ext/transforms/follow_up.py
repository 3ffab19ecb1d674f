"""MONAI transforms that simulate a second visit with a known field."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, Randomizable, Transform

from monai_ext.data import Augmentation, VisitMotion
from monai_ext.fields import warp
from monai_ext.transforms.field_tensors import field_like
from monai_ext.transforms.meta import channel_first, grid_of, like
from monai_ext.transforms.warping import ApplyField


class RandFollowUp(Randomizable, Transform):
    """Returns a second visit of a `(C, I, J, K)` image, and the `(3, I, J, K)` field in voxels from it to the image.

    That is the true field when the visit is the fixed image and the original is the moving one.

    Args:
        motion: repositioning, deformation and growth.
        appearance: gives the new shading, contrast, blur and noise.
    """

    def __init__(self, motion: VisitMotion | None = None, appearance: Augmentation | None = None) -> None:
        self.motion = motion or VisitMotion()
        self.appearance = appearance or Augmentation(bias=0.12)

    def randomize(self, data: Any = None) -> np.random.Generator:  # type: ignore[override]
        return np.random.default_rng(self.R.randint(2**31))

    def __call__(self, image: Any) -> tuple[MetaTensor, MetaTensor]:
        image, rng = channel_first(image), self.randomize()
        field = self.motion(grid_of(image), rng)
        channels = []
        for channel in warp(image.as_tensor().cpu().float()[None], field).split(1, dim=1):
            low, span = channel.min(), (channel.max() - channel.min()).clamp(min=1e-12)
            channels.append(self.appearance.recolor((channel - low) / span, rng) * span + low)
        return like(torch.cat(channels, dim=1)[0], image), field_like(field[0], image)


class RandFollowUpd(Randomizable, MapTransform):
    """Adds `RandFollowUp`'s visit of `key` as `follow_up`, its field as `field`, and labels as `follow_up_label`."""

    def __init__(
        self,
        key: str = "image",
        label_key: str | None = None,
        output_key: str = "follow_up",
        field_key: str = "field",
        motion: VisitMotion | None = None,
        appearance: Augmentation | None = None,
    ) -> None:
        MapTransform.__init__(self, key)
        self.label_key = label_key
        self.output_key = output_key
        self.field_key = field_key
        self.transform = RandFollowUp(motion, appearance)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> RandFollowUpd:
        self.transform.set_random_state(seed, state)
        return self

    def randomize(self, data: Any = None) -> None:
        """The array transform draws for itself."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        visit, field = self.transform(data[self.keys[0]])
        added: dict[Hashable, Any] = {self.output_key: visit, self.field_key: field}
        if self.label_key is not None:
            added[f"{self.output_key}_label"] = ApplyField("nearest")(data[self.label_key], field)
        return {**data, **added}
