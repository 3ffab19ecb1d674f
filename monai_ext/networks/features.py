"""Step 1: dense features. Each module takes a `(B, 1, I, J, K)` image and returns `(B, C, I, J, K)`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import smooth
from monai_ext.fields.device import constant
from monai_ext.fields.table import cat_channels_last


class IntensityFeatures(nn.Module):
    """The image itself, as one channel."""

    out_channels = 1

    def forward(self, image: Tensor) -> Tensor:
        return image


class MINDFeatures(nn.Module):
    """MIND-SSC (Heinrich et al., 2013): twelve self-similarities in (0, 1], blind to the scale and sign of contrast.

    Args:
        dilation: the distance in voxels to the six neighbors whose 3x3x3 patches are compared with each other.
        noise: local variation below this share of the image's mean variation counts as flat.
    """

    out_channels = 12

    def __init__(self, dilation: int = 1, noise: float = 0.01) -> None:
        super().__init__()
        self.dilation = dilation
        self.noise = noise

    def forward(self, image: Tensor) -> Tensor:
        reach = self.dilation
        padded = F.pad(image.float(), [2 * reach + 1] * 6, mode="replicate")
        distances = []
        for first, second in itertools.combinations(torch.eye(3, dtype=torch.int, device="cpu") * reach, 2):
            for other in (second, -second):
                # Neighbors (a, b) and (-b, -a) lie along the same diagonal, so one map of distances serves both.
                diagonal = _shifted(padded, (first - other).tolist(), reach) - _shifted(padded, (0, 0, 0), reach)
                distance = _patch_sum(diagonal.square())
                distances += [_shifted(distance, start.tolist(), reach) for start in (other, -first)]
        # Channel by channel, because temporaries of twelve channels cost more to allocate than to compute.
        least = reduce(torch.minimum, distances)
        excesses = [distance - least for distance in distances]
        rate = -len(excesses) / _above_noise(reduce(torch.add, excesses), self.noise)
        return torch.cat([(excess * rate).exp_() for excess in excesses], dim=1)


class GradientFeatures(nn.Module):
    """The direction of the intensity gradient: three channels, of about unit length at an edge of any strength."""

    out_channels = 3

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, image: Tensor) -> Tensor:
        gradient = torch.cat(torch.gradient(smooth(image, self.sigma / 2), dim=(2, 3, 4)), dim=1)
        return gradient * _above_noise(smooth(gradient.square().sum(1, keepdim=True), self.sigma)).rsqrt()


class LocalContrastFeatures(nn.Module):
    """Each voxel relative to the mean and the deviation within about `sigma` voxels: one channel, blind to shading."""

    out_channels = 1

    def __init__(self, sigma: float = 2.0, noise: float = 0.05) -> None:
        super().__init__()
        self.sigma = sigma
        self.noise = noise

    def forward(self, image: Tensor) -> Tensor:
        detail = image - smooth(image, self.sigma)
        return detail * _above_noise(smooth(detail.square(), self.sigma), self.noise).rsqrt()


class ConcatFeatures(nn.Module):
    """Several feature modules side by side, each multiplied by its weight."""

    def __init__(self, extractors: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        if len(extractors) != len(weights):
            raise ValueError(f"Each extractor needs one weight, got {len(extractors)} and {len(weights)}.")
        self.extractors = nn.ModuleList(extractors)
        self.weights = tuple(weights)

    @property
    def out_channels(self) -> int:
        return sum(int(extractor.out_channels) for extractor in self.extractors)  # type: ignore[arg-type, misc]

    def forward(self, image: Tensor) -> Tensor:
        parts = [extractor(image) for extractor in self.extractors]
        weights = tuple(weight for part, weight in zip(parts, self.weights, strict=True) for _ in range(part.shape[1]))
        return cat_channels_last(parts).mul_(constant(weights, image.device).view(-1, 1, 1, 1))


def _above_noise(variance: Tensor, noise: float = 0.01) -> Tensor:
    """Raise a local variance by a share of its mean, so that dividing by it does not amplify flat regions."""
    return variance + (noise * variance.mean((2, 3, 4), keepdim=True) + 1e-10)


def _shifted(volume: Tensor, offset: Sequence[int], margin: int) -> Tensor:
    """A view of `volume(x + offset)` without `margin` voxels at each edge."""
    i, j, k = (slice(margin + at, size - margin + at) for at, size in zip(offset, volume.shape[2:], strict=True))
    return volume[..., i, j, k]


def _patch_sum(volume: Tensor) -> Tensor:
    """Weigh three voxels 1:3:1 along each axis, losing one at each edge; this is faster than `smooth`."""
    for dim in (2, 3, 4):
        before, center, after = (volume.narrow(dim, start, volume.shape[dim] - 2) for start in range(3))
        volume = (before + after).add_(center, alpha=3)
    return volume
