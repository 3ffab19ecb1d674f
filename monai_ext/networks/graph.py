"""Step 4, learned: regularization by a graph network (Hansen and Heinrich, 2021)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import resize, smooth
from monai_ext.fields.device import full_precision
from monai_ext.networks.mean_field import floored_softmax
from monai_ext.networks.points import DrivingPoints
from monai_ext.networks.unet import conv_stack


class GraphRegNet(nn.Module):
    """Each block encodes every point's cube of costs, passes the codes along the graph, and decodes a correction.

    Args:
        sigma: the usual distance between points in voxels, which their offsets are divided by.
        channels: of the encoder's halvings.
        edge_convolutions: how many densely connected ones a block has.
        blocks: how many are stacked.
        temperature: the cost difference that at first makes a candidate e times less likely.
    """

    def __init__(
        self,
        sigma: float = 8.0,
        channels: Sequence[int] = (4, 8, 16),
        edge_convolutions: int = 3,
        blocks: int = 2,
        temperature: float = 0.1,
    ) -> None:
        super().__init__()
        self.sigma = sigma
        self.temperature = temperature
        self.blocks = nn.ModuleList(_Block(channels, edge_convolutions) for _ in range(blocks))
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def forward(self, costs: Tensor, points: DrivingPoints, displacements: Tensor) -> Tensor:
        """Return `(B, N, K)` probabilities for the `(B, N, K)` costs of a cube of `(3, K)` displacements."""
        batch, count, candidates = costs.shape
        neighbors = (points.neighbors + count * torch.arange(batch, device=costs.device)[:, None, None]).flatten(0, 1)
        positions = points.positions.transpose(1, 2).flatten(0, 1) / self.sigma
        offsets = positions[neighbors] - positions[:, None]
        cubes = costs.reshape(-1, 1, *[round(candidates ** (1 / 3))] * 3)
        with full_precision(costs):  # The cubes get too small for bfloat16; see `padded_for_halving`.
            for block in self.blocks:
                cubes = cubes + block(cubes, neighbors, offsets)
        return floored_softmax(cubes.view_as(costs) * (-self.log_sharpness.exp() / self.temperature))


class _Block(nn.Module):
    def __init__(self, channels: Sequence[int], edge_convolutions: int) -> None:
        super().__init__()
        widths, code = [2, *channels], channels[-1]
        self.encoders = nn.ModuleList(conv_stack(a, b, 1, "batch", 2) for a, b in zip(widths, channels, strict=False))
        self.edges = nn.ModuleList(_EdgeConvolution(code * (1 + index), code) for index in range(edge_convolutions))
        self.decoders = nn.ModuleList(
            conv_stack(fine + coarse, fine, 1, "batch") for fine, coarse in itertools.pairwise(channels)
        )
        self.head = nn.Conv3d(channels[0], 1, 3, padding=1)

    def forward(self, cubes: Tensor, neighbors: Tensor, offsets: Tensor) -> Tensor:
        skips = [torch.cat([cubes, smooth(cubes, 1.0)], dim=1).contiguous(memory_format=torch.channels_last_3d)]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        codes = [skips.pop().movedim(1, -1)]
        for edge in self.edges:
            codes.append(edge(torch.cat(codes, dim=-1), neighbors, offsets))
        volume = codes[-1].movedim(-1, 1)
        for decoder in reversed(self.decoders):
            skip = skips.pop()
            volume = decoder(torch.cat([F.interpolate(volume, skip.shape[2:]), skip], dim=1))
        return resize(self.head(volume), cubes.shape[2:])


class _EdgeConvolution(nn.Module):
    """The mean over a point's edges of one layer on both ends' codes and their offset."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        # The layer is linear before its activation, so each point is projected once rather than once an edge.
        self.ends = nn.Linear(in_channels, 2 * channels)
        self.offset = nn.Linear(3, channels, bias=False)

    def forward(self, codes: Tensor, neighbors: Tensor, offsets: Tensor) -> Tensor:
        """`(N, S, S, S, C)` codes, `(N, M)` neighbors and their `(N, M, 3)` offsets give new codes."""
        own, other = self.ends(codes).chunk(2, dim=-1)
        others = other.index_select(0, neighbors.flatten()).unflatten(0, neighbors.shape)
        return F.leaky_relu(own[:, None] + others + self.offset(offsets)[:, :, None, None, None]).mean(1)
