"""Step 2, learned: the driving points predictor of Joutard et al. (2022)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_ext.fields import resize, sample, shrunk_shape, smooth, voxel_grid
from monai_ext.networks.points import DrivingPoints, GridPoints
from monai_ext.networks.unet import ConvEncoder


class DrivingPointsPredictor(nn.Module):
    """Looks at both images and both feature maps, and deforms a regular grid of G points into `copies` x G points.

    Args:
        feature_channels: of each feature map. Of a map with more, the last are read.
        spacing: about how many voxels lie between the points of the grid.
        copies: how many deformations of the grid are predicted; the paper's D.
        max_share: a point moves at most this share of the volume's extent along each axis,
        max_voxels: and at most this far,
        max_spacings: and at most this many times the `spacing`.
        neighbors: how many nearest points each is joined to. `None` keeps the grid's graph, and needs one copy.
        attraction: predict a map that draws the points toward it, instead of their offsets. The gradient of a single
            point is mostly noise; this form pools it, and learns in hundreds of steps rather than thousands.
        downsample: how many times as coarse as its input the encoder starts. With `None`, it ends at the grid.
        channels: see `ConvEncoder`, as for the rest.
    """

    start: Tensor
    """`(copies, 3)`: each copy's offset before training, as a share of the cap."""

    def __init__(
        self,
        feature_channels: int,
        spacing: float = 8.0,
        copies: int = 1,
        max_share: float = 0.2,
        max_voxels: float = math.inf,
        neighbors: int | None = 15,
        attraction: bool = False,
        downsample: float | None = 1.0,
        channels: Sequence[int] = (16, 32, 64, 128),
        convolutions: Sequence[int] = (2, 2, 2, 2),
        norm: str = "instance",
        coordinates: bool = True,
        max_spacings: float = math.inf,
    ) -> None:
        super().__init__()
        if copies < 1 or (copies > 1 and neighbors is None):
            raise ValueError(f"copies must be positive, and 1 without neighbors, got {copies}.")
        self.grid = GridPoints(spacing)
        self.feature_channels = feature_channels
        self.copies = copies
        self.max_share = max_share
        self.max_voxels = min(max_voxels, max_spacings * spacing)
        self.neighbors = neighbors
        self.attraction = attraction
        self.encoder = ConvEncoder(2 + 2 * feature_channels, channels, convolutions, norm, coordinates)
        self.downsample = downsample or spacing / self.encoder.stride
        self.head = nn.Conv3d(channels[-1], copies if attraction else 3 * copies, 1, bias=False)
        # Training starts from the grid itself; further copies start apart, or they would stay together.
        nn.init.normal_(self.head.weight, std=1e-2)
        self.register_buffer("start", torch.cat([torch.zeros(1, 3), 0.2 * torch.randn(copies - 1, 3)]))

    def forward(self, pair: Tensor, fixed_features: Tensor, moving_features: Tensor) -> DrivingPoints:
        """Return points inside the volume, for `(B, 2, I, J, K)` images and `(B, C, I, J, K)` features."""
        grid = self.grid(pair, fixed_features, moving_features)
        shape, seen = pair.shape[2:], shrunk_shape(pair.shape[2:], self.downsample)
        known = [own[:, own.shape[1] - self.feature_channels :] for own in (fixed_features, moving_features)]
        encoded = self.encoder(resize(torch.cat([pair, *known], dim=1), seen))[-1]
        rows, columns, depth = (math.ceil(size / self.encoder.stride) for size in seen)
        output = self.head(encoded)[..., :rows, :columns, :depth].float()
        reaches = [min(self.max_share * size, self.max_voxels) for size in shape]
        if self.attraction:
            pulls = sample(self._pull(resize(output, shape)), grid.positions).unflatten(1, (self.copies, 3))
            offsets = [pulls[:, :, axis] / reach for axis, reach in enumerate(reaches)]
        else:
            # Unscaled, a few steps of Adam would saturate the cap for good.
            output = resize(output, shrunk_shape(shape, self.grid.spacing)) / self.head.in_channels**0.25
            offsets = list(output.flatten(2).unflatten(1, (self.copies, 3)).unbind(2))
        along_axes = []
        for axis, size in enumerate(shape):
            moves = reaches[axis] * (offsets[axis] + self.start[:, axis, None]).tanh()
            along_axes.append((grid.positions[:, None, axis] + moves).clamp(0, size - 1))
        positions = torch.stack(along_axes, dim=1).flatten(2)
        if positions.requires_grad:
            positions.register_hook(_without_outliers)
        if self.neighbors is None:
            return DrivingPoints(positions, grid.neighbors)
        return DrivingPoints.with_nearest_neighbors(positions, self.neighbors)

    def _pull(self, maps: Tensor) -> Tensor:
        """Return `(B, 3 * copies, I, J, K)` in voxels: from each voxel to the weighted center of those around it."""
        weights, places = (3 * (maps / 3).tanh()).exp()[:, :, None], voxel_grid(maps.shape[2:], maps.device)
        sigma = 0.6 * self.grid.spacing
        return (smooth(weights * places, sigma) / smooth(weights, sigma) - smooth(places, sigma)).flatten(1, 2)


def _without_outliers(gradient: Tensor) -> Tensor:
    """A point whose match is about to flip has a thousand times the usual gradient, and would drown the others."""
    lengths = gradient.square().sum(1, keepdim=True).sqrt()
    return gradient * (2 * lengths.mean() / (lengths + 1e-20)).clamp(max=1)
