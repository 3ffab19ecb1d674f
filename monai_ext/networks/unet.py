"""Step 1, learned: U-Net features, and the encoder that the driving points predictor shares with them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.fields import smooth, voxel_grid
from monai_ext.fields.device import in_chunks


class _InstanceNorm(nn.GroupNorm):
    """PyTorch's instance and group norms are several times slower than its batch norm on channels-last volumes."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)

    def forward(self, volume: Tensor) -> Tensor:
        items = [F.batch_norm(item, None, None, self.weight, self.bias, training=True) for item in volume.split(1)]
        return items[0] if len(items) == 1 else torch.cat(items)


_NORMS: dict[str, Callable[[int], nn.Module]] = {"batch": nn.BatchNorm3d, "instance": _InstanceNorm}


class ConvEncoder(nn.Module):
    """Levels of convolutions; the first of each later level halves the resolution.

    Args:
        in_channels: of the input.
        channels: of each level, finest first.
        convolutions: how many each level has.
        norm: `"batch"`, whose result does not depend on how much of the body a scan covers, or `"instance"`.
        coordinates: append each voxel's position, in [-1, 1], to the input.
    """

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int],
        convolutions: Sequence[int],
        norm: str = "batch",
        coordinates: bool = False,
    ) -> None:
        super().__init__()
        if len(channels) != len(convolutions) or min(convolutions) < 1:
            raise ValueError(f"Each level needs channels and a convolution, got {channels} and {convolutions}.")
        self.coordinates = coordinates
        self.stride = 2 ** (len(channels) - 1)
        inputs = [in_channels + 3 * coordinates, *channels]
        self.levels = nn.ModuleList(
            conv_stack(inputs[level], width, count, norm, stride=2 if level else 1)
            for level, (width, count) in enumerate(zip(channels, convolutions, strict=True))
        )

    def forward(self, volume: Tensor) -> list[Tensor]:
        """Return each level's output for `(B, C, I, J, K)`, padded at its far ends so that every halving is exact."""
        shape = volume.shape[2:]
        if self.coordinates:
            grid = voxel_grid(shape, volume.device)
            unit = torch.stack([grid[:, axis] * (2 / max(size - 1, 1)) - 1 for axis, size in enumerate(shape)], dim=1)
            volume = torch.cat([volume, unit.expand(len(volume), -1, -1, -1, -1)], dim=1)
        outputs = [padded_for_halving(volume, self.stride)]
        for level in self.levels:
            outputs.append(level(outputs[-1]))
        return outputs[1:]


class UNetFeatures(nn.Module):
    """A U-Net from a `(B, 1, I, J, K)` image of any size to `(B, out_channels, I, J, K)` features.

    Args:
        out_channels: how many features a voxel gets.
        channels: of each level, finest first.
        convolutions: how many each level of the encoder has.
        decoder_convolutions: how many each level of the decoder has.
        norm: see `ConvEncoder`.
        coordinates: see `ConvEncoder`.
        output: `"unit"` vectors, whose distances rank matches as the cosine of equation S6 does, or `"softmax"`
            probabilities, which label maps can supervise.
        flatten: unless 0, the network also sees each voxel relative to its surroundings within about this many voxels,
            which takes out a coil's shading. The image must not be negative.
    """

    def __init__(
        self,
        out_channels: int = 16,
        channels: Sequence[int] = (16, 32, 64, 128),
        convolutions: Sequence[int] = (1, 2, 3, 3),
        decoder_convolutions: int = 1,
        norm: str = "batch",
        coordinates: bool = False,
        output: str = "unit",
        flatten: float = 0.0,
    ) -> None:
        super().__init__()
        if output not in ("unit", "softmax"):
            raise ValueError(f"output must be 'unit' or 'softmax', got {output!r}.")
        self.out_channels = out_channels
        self.output = output
        self.flatten = flatten
        self.encoder = ConvEncoder(2 if flatten else 1, channels, convolutions, norm, coordinates)
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose3d(coarse, fine, 2, stride=2, bias=False) for fine, coarse in itertools.pairwise(channels)
        )
        self.decoders = nn.ModuleList(conv_stack(width, width, decoder_convolutions, norm) for width in channels[:-1])
        self.head = nn.Conv3d(channels[0], out_channels, 1)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        logits = self.logits(image).movedim(1, -1)
        normalize = torch.softmax if self.output == "softmax" else F.normalize
        rows = in_chunks(lambda part: normalize(part.float(), dim=-1), logits.flatten(0, 1), logits[0, 0].numel())
        return rows.view(logits.shape).movedim(-1, 1)

    def logits(self, image: Tensor) -> Tensor:
        """The features before they are normalized."""
        if self.flatten:
            has_signal = (image > 0).float()
            surroundings = smooth(image, self.flatten) / smooth(has_signal, self.flatten).clamp(min=1e-3)
            image = torch.cat([image, 0.5 * has_signal * ((image + 0.02) / (surroundings + 0.02)).log()], dim=1)
        *skips, volume = self.encoder(image)
        for level in reversed(range(len(skips))):
            volume = self.decoders[level](self.upsamplers[level](volume) + skips[level])
        rows, columns, depth = image.shape[2:]
        return self.head(volume)[..., :rows, :columns, :depth]


def padded_for_halving(volume: Tensor, stride: int) -> Tensor:
    """Pad `(B, C, I, J, K)` at its far ends to a multiple of `stride`, and lay it out channels last."""
    # Below three voxels at the coarsest level, oneDNN's bfloat16 convolution returns garbage as a kernel's gradient.
    missing = [max(-size % stride, 3 * stride - size) for size in volume.shape[2:]]
    return F.pad(volume, [0, missing[2], 0, missing[1], 0, missing[0]]).contiguous(memory_format=torch.channels_last_3d)


def conv_stack(in_channels: int, channels: int, count: int, norm: str, stride: int = 1) -> nn.Sequential:
    """`count` times convolution, norm and leaky ReLU; the first has the `stride`."""
    if norm not in _NORMS:
        raise ValueError(f"norm must be one of {', '.join(_NORMS)}, got {norm!r}.")
    layers: list[nn.Module] = []
    for index in range(count):
        layers += [
            nn.Conv3d(channels if index else in_channels, channels, 3, 1 if index else stride, padding=1, bias=False),
            _NORMS[norm](channels),
            nn.LeakyReLU(inplace=True),
        ]
    return nn.Sequential(*layers)
