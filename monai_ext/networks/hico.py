"""HiCo-Net (Shen et al., 2022): a registration U-Net with quantized features."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.networks.collaborative import CollaborativeDictionary
from monai_ext.networks.quantizer import VectorQuantizer
from monai_ext.networks.unet import conv_stack, padded_for_halving


class HiCoNet(nn.Module):
    """From a `(B, 2, I, J, K)` pair of any size, fixed then moving, to a `(B, 3, I, J, K)` field in voxels.

    A dictionary size of 0 switches that quantizer off; with all three off, this is the paper's basic U-Net.

    Args:
        channels: of the four residual blocks, E1 to E4. The dictionaries' codes are as long as E3's and E4's.
        vanilla_codes: quantize one head of E4.
        hierarchical_codes: quantize the skip connection of E3.
        collaborative_codes: add a second head, quantized by a `CollaborativeDictionary`.
        variational: sample the first head from a Gaussian with a KL loss, as the paper's VAE-like baseline does.
        ema: see `VectorQuantizer`.
        revive_below: see `VectorQuantizer`.
        in_channels: more than 2 if further maps follow the images.
        output_scale: multiplies the last layer. A small one suits small motion; a large one learns sooner.
    """

    def __init__(
        self,
        channels: Sequence[int] = (32, 64, 128, 256),
        vanilla_codes: int = 1024,
        hierarchical_codes: int = 1024,
        collaborative_codes: int = 512,
        variational: bool = False,
        ema: bool = False,
        revive_below: float = 0.0,
        in_channels: int = 2,
        output_scale: float = 0.125,
    ) -> None:
        super().__init__()
        if len(channels) != 4:
            raise ValueError(f"channels must give four widths, got {channels}.")

        def quantizer(kind: type[VectorQuantizer], codes: int, width: int) -> VectorQuantizer | None:
            return kind(codes, width, ema=ema, revive_below=revive_below, start_from_data=True) if codes else None

        first, second, third, deep = channels
        self.encoder = nn.ModuleList(map(_ResidualBlock, (in_channels, first, second, third), channels))
        self.vanilla_head = conv_stack(deep, deep, 1, "batch")
        self.log_variance = nn.Conv3d(deep, deep, 1) if variational else None
        self.collaborative_head = conv_stack(deep, deep, 1, "batch") if collaborative_codes else None
        self.vanilla = quantizer(VectorQuantizer, vanilla_codes, deep)
        self.hierarchical = quantizer(VectorQuantizer, hierarchical_codes, third)
        self.collaborative = quantizer(CollaborativeDictionary, collaborative_codes, deep)
        self.deep_to_skip = nn.ConvTranspose3d(deep, third, 2, stride=2, bias=False)
        inputs = (deep * (2 if collaborative_codes else 1), third, second)
        self.decoder = nn.ModuleList(map(_DecoderBlock, inputs, (third, second, first)))
        self.output_scale = output_scale
        self.head = nn.Conv3d(first, 3, 3, padding=1)
        nn.init.normal_(self.head.weight, std=1e-3)
        self.head.bias = nn.Parameter(torch.zeros(3))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, pair: Tensor) -> Tensor:
        return self.forward_with_loss(pair)[0]

    def forward_with_loss(self, pair: Tensor) -> tuple[Tensor, Tensor]:
        """Return the field, and the sum of the quantization losses (equation 3)."""
        rows, columns, depth = pair.shape[2:]
        volume = padded_for_halving(pair, 8)
        skips: list[Tensor] = []
        for block in self.encoder:
            volume = block(F.max_pool3d(volume, 2) if len(skips) else volume)
            skips.append(volume)
        deepest = skips.pop()

        loss = torch.zeros((), device=pair.device)
        volume = self.vanilla_head(deepest)
        if self.log_variance is not None:
            log_variance = self.log_variance(deepest).float().clamp(-10, 10)
            loss = loss + 0.01 * (volume.float().square() + log_variance.exp() - log_variance - 1).mean() / 2
            if self.training:
                volume = volume + torch.randn_like(volume) * (log_variance / 2).exp()
        if self.vanilla is not None:
            volume, term, _ = self.vanilla(volume)
            loss = loss + term
        if self.hierarchical is not None:
            quantized, term, _ = self.hierarchical(skips[2])
            skips[2], loss = quantized, loss + term
        skips[2] = skips[2] + self.deep_to_skip(volume)
        if self.collaborative is not None and self.collaborative_head is not None:
            quantized, term, _ = self.collaborative(self.collaborative_head(deepest))
            volume, loss = torch.cat([volume, quantized], dim=1), loss + term

        for block in self.decoder:
            volume = block(volume, skips.pop())
        return self.head(volume)[:, :, :rows, :columns, :depth].float().contiguous() * self.output_scale, loss


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.widen = conv_stack(in_channels, channels, 1, "batch")
        self.residual = conv_stack(channels, channels, 2, "batch")

    def forward(self, volume: Tensor) -> Tensor:
        volume = self.widen(volume)
        return volume + self.residual(volume)


class _DecoderBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose3d(in_channels, channels, 2, stride=2, bias=False)
        self.mix = conv_stack(channels, channels, 1, "batch")

    def forward(self, volume: Tensor, skip: Tensor) -> Tensor:
        return self.mix(self.upsample(volume) + skip)  # type: ignore[no-any-return]
