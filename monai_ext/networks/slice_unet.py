"""A U-Net for scans whose slices lie too far apart to be read together."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from monai.networks.nets import DynUNet
from torch import Tensor, nn

from monai_ext.fields.device import in_chunks


class SliceUNet(nn.Module):
    """MONAI's 2D nnU-Net on each slice of a `(B, 1, I, J, K)` image, giving `(B, out_channels, I, J, K)` probabilities.

    Args:
        out_channels: how many classes, background included.
        axis: across the slices: 0, 1 or 2.
        channels: of each level, finest first; at least three.
    """

    def __init__(self, out_channels: int, axis: int = 2, channels: Sequence[int] = (16, 32, 48, 64, 96)) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.axis = axis
        self.stride = 2 ** (len(channels) - 1)
        strides = [1] + [2] * (len(channels) - 1)
        self.unet = DynUNet(2, 1, out_channels, [3] * len(channels), strides, strides[1:], channels, norm_name="batch")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> Tensor:
        return self.logits(image).float().softmax(1)

    def logits(self, image: Tensor) -> Tensor:
        """The probabilities before they are normalized."""
        stack = image.movedim(2 + self.axis, 1)
        slices = stack.flatten(0, 1)
        # In training, the norms need the whole batch.
        logits = self._of_slices(slices) if self.training else in_chunks(self._of_slices, slices, 4 * slices[0].numel())
        return logits.unflatten(0, stack.shape[:2]).movedim(1, 2 + self.axis)

    def _of_slices(self, slices: Tensor) -> Tensor:
        rows, columns = slices.shape[2:]
        # See `padded_for_halving` for the least size.
        below, beside = (max(-size % self.stride, 3 * self.stride - size) for size in (rows, columns))
        padded = F.pad(slices, [0, beside, 0, below]).contiguous(memory_format=torch.channels_last)
        return self.unet(padded)[..., :rows, :columns]
