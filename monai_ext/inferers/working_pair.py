"""Two aligned scans on one grid, as a network and the refinement take them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from monai_ext.fields import smooth
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.device import mixed_precision
from monai_ext.fields.pyramid import Pyramid
from monai_ext.fields.table import cat_channels_last
from monai_ext.geometry import Grid, Volume
from monai_ext.inferers.contrast import match_intensities
from monai_ext.networks import RegistrationNet
from monai_ext.results.evidence import Evidence


class WorkingPair:
    """`volumes` are the fixed one and the pre-aligned moving one. Tensors are `(1, C, *grid.shape)`.

    Attributes:
        pair: the fixed and the moving image.
        masks: where each holds data.
        organs: each one's organ probabilities, if it has any.
    """

    def __init__(self, volumes: Sequence[Volume], grid: Grid, network: RegistrationNet, evidence: Evidence) -> None:
        self.volumes, self.grid, self.network, self.evidence = volumes, grid, network, evidence
        pair, self.masks = _stacked(volumes, grid)
        self.pair = match_intensities(pair, self.masks, evidence.inverted)
        self.organs = [one.organs.resampled(grid)[0] for one in volumes if one.organs]
        self.organ_channels = self.organs[0].shape[1] if self.organs else 0

    @cached_property
    def features(self) -> list[Pyramid]:
        """The fixed and the moving features; those of further channels come first, and any organs last."""
        with mixed_precision(self.pair.device):
            own = self.network.extract_features(self.pair, self.masks, self.organs)
            return self._with_channels(own, self.network.image_features)

    def described(self, features: nn.Module) -> list[Pyramid]:
        """As `features`, by another module and without organs."""

        def describe(pair: Tensor, masks: Tensor) -> list[Tensor]:
            return [features(image) for image in pair.split(1, dim=1)]

        return self._with_channels(describe(self.pair, self.masks), describe)

    def on(self, grid: Grid) -> WorkingPair:
        return WorkingPair(self.volumes, grid, self.network, self.evidence)

    def scale_organs(self, factor: float) -> None:
        for own in self.features if self.organs and factor != 1 else ():
            own.scale(slice(-self.organ_channels, None), factor)

    def _with_channels(self, own: list[Tensor], describe: Callable[[Tensor, Tensor], list[Tensor]]) -> list[Pyramid]:
        for channel in zip(*(one.channels for one in self.volumes), strict=True):
            pair, masks = _stacked(channel, self.grid)
            further = describe(match_intensities(pair, masks), masks)
            # Centered features that fade gently have no edge at the end of a channel's field of view to be matched.
            weight = smooth(masks.prod(1, keepdim=True), 2.0).mul_(2).sub_(1).clamp_(min=0)
            mean = masked_mean(further[0] + further[1], weight) / 2
            own = [cat_channels_last([(more - mean) * weight, rest]) for more, rest in zip(further, own, strict=True)]
        return [Pyramid(side) for side in own]


def _stacked(volumes: Sequence[Volume], grid: Grid) -> tuple[Tensor, Tensor]:
    images, masks = zip(*(one.resampled(grid) for one in volumes), strict=True)
    return torch.cat(images, dim=1), torch.cat(masks, dim=1)
