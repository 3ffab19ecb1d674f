"""Sliding each of many small patches over its own window."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_ext.fields.device import full_precision


def correlate(patches: Tensor, windows: Tensor) -> Tensor:
    """Return `(N, S^3)` dot products of `(P^3, N, C)` cubes with `(W^3, N, C)` cubes at S = W - P + 1 shifts."""
    return _Correlation.apply(patches, windows)  # type: ignore[no-any-return]


class _Correlation(torch.autograd.Function):
    """A depthwise convolution is the fastest way forward on a CPU, but its own backward pass is fifty times slower."""

    @staticmethod
    def forward(context: Any, patches: Tensor, windows: Tensor) -> Tensor:
        context.save_for_backward(patches, windows)
        return _slide(patches, windows).sum(2).t()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:  # type: ignore[override]
        patches, windows = context.saved_tensors
        _, count, channels = patches.shape
        patch, window = _side(patches), _side(windows)
        padded = F.pad(gradient.reshape(count, *[window - patch + 1] * 3), [patch - 1] * 6)
        for_patches = for_windows = None
        if context.needs_input_grad[0]:
            shifted = padded.unfold(1, window, 1).unfold(2, window, 1).unfold(3, window, 1).reshape(count, patch**3, -1)
            with full_precision(gradient):
                for_patches = (shifted @ windows.transpose(0, 1)).transpose(0, 1).flip(0)
        if context.needs_input_grad[1]:
            for_windows = _slide(
                patches.flip(0), padded.flatten(1).t()[..., None].expand(-1, -1, channels).contiguous()
            )
        return for_patches, for_windows


def _slide(patches: Tensor, windows: Tensor) -> Tensor:
    """Return `(S^3, N, C)`: the products, summed over the patch but not yet over the channels."""
    kernels = patches.flatten(1).t().reshape(-1, 1, *[_side(patches)] * 3)
    volume = windows.view(1, *[_side(windows)] * 3, -1).movedim(-1, 1)
    if volume.is_cuda:  # Channels last, it would go to cuDNN, which is slow with so many groups.
        volume, kernels = volume.contiguous(), kernels.contiguous()
    with full_precision(volume):
        products = F.conv3d(volume, kernels, groups=len(kernels))
    return products.movedim(1, -1).reshape(-1, *patches.shape[1:])


def _side(cubes: Tensor) -> int:
    return round(len(cubes) ** (1 / 3))
