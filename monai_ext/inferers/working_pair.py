"""Two aligned scans on one grid, as a network and the refinement take them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch

from monai_ext.fields.device import mixed_precision
from monai_ext.fields.pyramid import Pyramid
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
        pair, self.masks = (
            torch.cat(parts, dim=1) for parts in zip(*(one.resampled(grid) for one in volumes), strict=True)
        )
        self.pair = match_intensities(pair, self.masks, evidence.inverted)
        self.organs = [one.organs.resampled(grid)[0] for one in volumes if one.organs]
        self.organ_channels = self.organs[0].shape[1] if self.organs else 0

    @cached_property
    def features(self) -> list[Pyramid]:
        """The fixed and the moving features; any organs are their last channels."""
        with mixed_precision(self.pair.device):
            return [Pyramid(own) for own in self.network.extract_features(self.pair, self.masks, self.organs)]

    def on(self, grid: Grid) -> WorkingPair:
        return WorkingPair(self.volumes, grid, self.network, self.evidence)

    def scale_organs(self, factor: float) -> None:
        for own in self.features if self.organs and factor != 1 else ():
            own.scale(slice(-self.organ_channels, None), factor)
