"""Vector quantization: equations 1 and 2 of Shen et al. (2022)."""

# No postponed annotations here: TorchScript cannot resolve those of a class.
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from monai_ext.fields.device import full_precision


class Quantized(NamedTuple):
    """`features` shaped like the input, a scalar `loss`, and the code `indices`, without the channel axis."""

    features: Tensor
    loss: Tensor
    indices: Tensor


class VectorQuantizer(nn.Module):
    """Replaces each vector of a `(B, C, ...)` feature map by its nearest code, with a straight-through gradient.

    The loss is equation 2 as a mean over voxels and channels. Under `torchrun`, all processes keep the same codes.

    Args:
        num_codes: the dictionary's size.
        channels: each code's length.
        beta: the weight of the term that holds the features near their codes.
        ema: move each code to the running mean of its vectors, instead of by the gradient.
        revive_below: in training, a code used less than this share of an even turn becomes a vector of the batch.
        decay: of the running means, at each step.
        start_from_data: the first batch in training gives the codes, unless they were loaded or fitted. Random codes
            lie so far from all features that their loss drowns every other.
    """

    frequency: Tensor
    """`(num_codes,)`: each code's running share of the vectors seen in training."""

    def __init__(
        self,
        num_codes: int,
        channels: int,
        beta: float = 0.25,
        ema: bool = False,
        revive_below: float = 0.0,
        decay: float = 0.97,
        start_from_data: bool = False,
    ) -> None:
        super().__init__()
        if num_codes < 1 or channels < 1 or not 0 < decay < 1:
            raise ValueError(f"Sizes must be positive and decay within (0, 1), got {num_codes}, {channels}, {decay}.")
        self.beta = beta
        self.ema = ema
        self.revive_below = revive_below
        self.decay = decay
        self.codes = nn.Parameter(0.5 * torch.randn(num_codes, channels), requires_grad=not ema)
        self.register_buffer("frequency", torch.full((num_codes,), 1 / num_codes))
        self.awaits_data = start_from_data
        self.register_load_state_dict_post_hook(_keep_loaded_codes)

    def forward(self, features: Tensor) -> Quantized:
        if features.shape[1] != self.codes.shape[1]:
            raise ValueError(f"Expected {self.codes.shape[1]} channels, got {features.shape[1]}.")
        rows = features.movedim(1, -1).float()
        vectors = rows.detach().reshape(-1, features.shape[1])
        if self.training:
            self._revive(vectors)
        if torch.jit.is_scripting():
            indices = self._nearest(vectors)
        else:
            with full_precision(vectors):
                indices = self._nearest(vectors)
        chosen = self.codes.index_select(0, indices).float().view(rows.shape)
        if self.training:
            self._update(vectors, indices)
        loss = self.beta * (rows - chosen.detach()).square().mean()
        if not self.ema:
            loss = loss + (rows.detach() - chosen).square().mean()
        passed = chosen.detach() + (rows - rows.detach())
        return Quantized(passed.movedim(-1, 1).to(features.dtype), loss, indices.view(rows.shape[:-1]))

    def perplexity(self) -> Tensor:
        """How many evenly used codes would carry as much information, in recent training."""
        return torch.special.entr(self.frequency / self.frequency.sum()).sum().exp()

    def usage(self) -> Tensor:
        """The share of the codes that had at least a tenth of an even turn, in recent training."""
        return (self.frequency * len(self.frequency) > 0.1).float().mean()

    def _nearest(self, vectors: Tensor) -> Tensor:
        codes = self.codes.detach().float()
        lengths = codes.square().sum(1)
        parts = vectors.split(max(1, (1 << 22) // len(codes)))
        return torch.cat([torch.addmm(lengths, part, codes.t(), alpha=-2).argmin(1) for part in parts])

    @torch.jit.unused
    def _revive(self, vectors: Tensor) -> None:
        if not self.revive_below and not self.awaits_data:
            return
        count = len(self.codes)
        drawn = vectors[torch.randint(len(vectors), (count,), device=vectors.device)]
        drawn = drawn + 0.01 * vectors.std(correction=0) * torch.randn_like(drawn)  # Equal codes would stay equal.
        if dist.is_initialized():
            dist.broadcast(drawn, 0)
        if self.awaits_data:
            self.codes.data.copy_(drawn)
            self.awaits_data = False
        is_dead = self.frequency * count < self.revive_below
        self.codes.data.copy_(torch.where(is_dead[:, None], drawn, self.codes.data))
        # Just enough time to be found, and too little to count as used.
        self.frequency.masked_fill_(is_dead, 2 * self.revive_below / count)

    @torch.jit.unused
    def _update(self, vectors: Tensor, indices: Tensor) -> None:
        summands = torch.cat([torch.ones_like(vectors[:, :1]), vectors[:, : None if self.ema else 0]], dim=1)
        totals = summands.new_zeros(len(self.codes), summands.shape[1]).index_add_(0, indices, summands)
        if dist.is_initialized():
            dist.all_reduce(totals)
        counts = totals[:, :1]
        shares = counts / counts.sum() * (1 - self.decay)
        self.frequency.mul_(self.decay).add_(shares[:, 0])
        if self.ema:
            self.codes.data.lerp_(
                totals[:, 1:] / counts.clamp(min=1), shares / self.frequency[:, None].clamp(min=1e-20)
            )


def _keep_loaded_codes(quantizer: VectorQuantizer, _: object) -> None:
    quantizer.awaits_data = False
