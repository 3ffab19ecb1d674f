"""What every registration network offers to the pipeline."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from monai_ext.fields import resize, resize_field, shrunk_shape, smooth
from monai_ext.fields.correlation import masked_correlation, ramp
from monai_ext.fields.halves import Halves
from monai_ext.fields.pyramid import Pyramid
from monai_ext.fields.table import cat_channels_last
from monai_ext.networks.tracing import call_traceably


class Match(NamedTuple):
    """What a network found.

    Attributes:
        field: `(B, 3, I, J, K)` in voxels, fixed to moving.
        points: any `(B, 3, N)` driving points behind it, in voxels.
        penalty: any loss of the network's own, such as for quantization.
        disagreement: `(B,)`: how far any match from moving to fixed differs from it, in voxels of its own level.
    """

    field: Tensor
    points: Tensor | None = None
    penalty: Tensor | None = None
    disagreement: Tensor | None = None


class RegistrationNet(nn.Module, ABC):
    """Finds a field, and describes each image by features that a refinement can go on with.

    Args:
        features: `(B, 1, I, J, K) -> (B, C, I, J, K)`, applied to each image.
        gate: `(pair, fixed features, moving features, masks) -> (B, C, 1, 1, 1)`, a weight for each of those channels.
        anatomy: from an image to the probabilities of the background and of each organ. The organs' are appended to
            the features. A pipeline computes them once for each whole scan, and pre-aligns by them too.
        anatomy_weight: multiplies them.
        anatomy_fade: the correlation of the other features at which that weight starts to fall, and at which it is 0.
            Two scans of one patient show more detail in common than any predicted outline does.
    """

    def __init__(
        self,
        features: nn.Module,
        gate: nn.Module | None = None,
        anatomy: nn.Module | None = None,
        anatomy_weight: float = 1.0,
        anatomy_fade: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.features = features
        self.gate = gate
        self.anatomy = anatomy
        self.anatomy_weight = anatomy_weight
        self.anatomy_fade = anatomy_fade

    def forward(self, pair: Tensor, masks: Tensor | None = None) -> Tensor:
        """Register pairs that share a grid.

        Args:
            pair: `(B, 2, I, J, K)`: the fixed image, then the moving one.
            masks: the same shape, in [0, 1]: where each image holds data.

        Returns:
            `(B, 3, I, J, K)` in voxels, such that `moving(x + u(x))` matches `fixed(x)`.
        """
        masks = torch.ones_like(pair) if masks is None else masks
        if torch.jit.is_tracing():
            return call_traceably(lambda *inputs: self.match(*inputs).field, pair, masks)  # type: ignore[arg-type]
        return self.match(pair, masks).field

    def __prepare_scriptable__(self) -> None:
        raise RuntimeError(
            "A registration network is exported by tracing, for one size of input: "
            "add --use_trace True --input_shape '[1,2,96,80,128]' to ckpt_export, with your own size."
        )

    @abstractmethod
    def match(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = (), features: Sequence[Pyramid] = ()
    ) -> Match:
        """As `forward`. What `find_organs` or `extract_features` has already given is not computed again."""

    def meet(
        self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = (), features: Sequence[Pyramid] = ()
    ) -> tuple[Halves, Match]:
        """As `match`, as two halves at half resolution. Of the `Match`, only the points and the disagreement count."""
        match = self.match(pair, masks, organs, features)
        return Halves.split(resize_field(match.field, shrunk_shape(pair.shape[2:], 2))), match

    def find_organs(self, images: Tensor, masks: Tensor) -> list[Tensor]:
        """Return `(B, C, I, J, K)` organ probabilities for each channel of `images`; nothing without `anatomy`."""
        return [self.anatomy(image)[:, 1:] for image in (images * masks).split(1, dim=1)] if self.anatomy else []

    def image_features(self, pair: Tensor, masks: Tensor) -> list[Tensor]:
        """Return the fixed and the moving features, without organs."""
        sides = [self.features(image) for image in pair.split(1, dim=1)]
        if self.gate is None:
            return sides
        weights = self.gate(pair, *sides, masks)
        return [own * weights if own.requires_grad or weights.requires_grad else own.mul_(weights) for own in sides]

    def extract_features(self, pair: Tensor, masks: Tensor, organs: Sequence[Tensor] = ()) -> list[Tensor]:
        """Return the fixed and the moving features."""
        sides = self.image_features(pair, masks)
        if self.anatomy is None:
            return sides
        weight: Tensor | float = self.anatomy_weight
        if self.anatomy_fade is not None:
            start, end = self.anatomy_fade
            weight = weight * ramp(_likeness(sides[0], sides[1], masks), end, start).view(-1, 1, 1, 1, 1)
        organs = organs or self.find_organs(pair, masks)
        joined = [cat_channels_last(parts) for parts in zip(sides, organs, strict=True)]
        for features in joined:
            features[:, sides[0].shape[1] :].mul_(weight)
        return joined


def _likeness(fixed: Tensor, moving: Tensor, masks: Tensor) -> Tensor:
    """Return `(B,)`: the correlation of the features' detail, without the broad shapes that all bodies share."""
    coarse = shrunk_shape(masks.shape[2:], 3)
    first, second, overlap = (resize(part.detach(), coarse) for part in (fixed, moving, masks.prod(1, keepdim=True)))
    return masked_correlation(first - smooth(first, 2.0), second - smooth(second, 2.0), overlap)
