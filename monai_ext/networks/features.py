"""Step 1: dense features. Each module takes a `(B, 1, I, J, K)` image and returns `(B, C, I, J, K)`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import smooth


class IntensityFeatures(nn.Module):
    """The image itself, as one channel."""

    def forward(self, image: Tensor) -> Tensor:
        return image


class MINDFeatures(nn.Module):
    """MIND-SSC (Heinrich et al., 2013): twelve self-similarities in (0, 1], blind to the scale and sign of contrast.

    Args:
        dilation: the distance in voxels to the six neighbors that are compared with each other.
        sigma: the width in voxels of the patches compared.
    """

    def __init__(self, dilation: int = 1, sigma: float = 0.8) -> None:
        super().__init__()
        self.dilation = dilation
        self.sigma = sigma

    def forward(self, image: Tensor) -> Tensor:
        padded = F.pad(image, [self.dilation] * 6, mode="replicate")

        def neighbor(axis: int, side: int) -> Tensor:
            starts = [self.dilation * (1 + side * (other == axis)) for other in range(3)]
            return padded[(..., *(slice(at, at + size) for at, size in zip(starts, image.shape[2:], strict=True)))]

        distances = [
            smooth((neighbor(first, first_side) - neighbor(second, second_side)).square(), self.sigma)
            for first, second in itertools.combinations(range(3), 2)
            for first_side, second_side in itertools.product((-1, 1), repeat=2)
        ]
        excess = torch.cat(distances, dim=1)
        excess = excess - excess.amin(1, keepdim=True)
        return (excess * (-1 / _above_noise(excess.mean(1, keepdim=True)))).exp_()


class LocalContrastFeatures(nn.Module):
    """How much brighter each voxel is than its surroundings, in local standard deviations; one channel per sigma.

    The squared difference of two such maps measures local correlation, so a bias field does not matter.
    """

    def __init__(self, sigmas: Sequence[float] = (2.0, 5.0)) -> None:
        super().__init__()
        self.sigmas = tuple(sigmas)

    def forward(self, image: Tensor) -> Tensor:
        channels = []
        for sigma in self.sigmas:
            detail = image - smooth(image, sigma)
            channels.append(detail * _above_noise(smooth(detail.square(), sigma)).rsqrt())
        return torch.cat(channels, dim=1)


class GradientFeatures(nn.Module):
    """The direction of the intensity gradient: three channels, of about unit length at an edge of any strength."""

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, image: Tensor) -> Tensor:
        gradient = torch.cat(torch.gradient(smooth(image, self.sigma / 2), dim=(2, 3, 4)), dim=1)
        return gradient * _above_noise(smooth(gradient.square().sum(1, keepdim=True), self.sigma)).rsqrt()


class ConcatFeatures(nn.Module):
    """Several feature modules side by side, each multiplied by its weight."""

    def __init__(self, extractors: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        if len(extractors) != len(weights):
            raise ValueError(f"Each extractor needs one weight, got {len(extractors)} and {len(weights)}.")
        self.extractors = nn.ModuleList(extractors)
        self.weights = tuple(weights)

    def forward(self, image: Tensor) -> Tensor:
        weighted = zip(self.extractors, self.weights, strict=True)
        return torch.cat([extractor(image) * weight for extractor, weight in weighted], dim=1)


def _above_noise(variance: Tensor) -> Tensor:
    """Raise a local variance by a share of its mean, so that dividing by it does not amplify flat regions."""
    return variance + (0.01 * variance.mean((2, 3, 4), keepdim=True) + 1e-10)
