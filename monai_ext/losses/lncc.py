"""Local normalized cross-correlation."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from monai_ext.fields.box import box_shares, box_sum


class SignedLNCCLoss(nn.Module):
    """Minus the mean local correlation: -1 for a match, 0 where an image is flat, +1 for inverted contrast.

    Args:
        kernel_size: the window's width in voxels; odd.
        flat_variance: a window with much less than this share of its image's variance counts as flat.
    """

    def __init__(self, kernel_size: int = 7, flat_variance: float = 1e-4) -> None:
        super().__init__()
        if kernel_size < 3 or kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd and at least 3, got {kernel_size}.")
        self.kernel_size = kernel_size
        self.flat_variance = flat_variance

    def forward(self, pred: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compare two `(B, C, I, J, K)` images, averaging over the windows centered in a `(B, 1, I, J, K)` mask."""
        correlation = self.correlation(pred, target)
        if mask is None:
            return -correlation.mean()
        weight = mask.to(correlation.dtype).expand_as(correlation)
        return -(correlation * weight).sum() / weight.sum().clamp(min=1e-6)

    def correlation(self, pred: Tensor, target: Tensor) -> Tensor:
        """Return `(B, C, I, J, K)`: the correlation in the window around each voxel."""
        if pred.shape != target.shape:
            raise ValueError(f"pred and target must have one shape, got {tuple(pred.shape)} and {tuple(target.shape)}.")
        return _Correlation.apply(pred, target, self.kernel_size, self.flat_variance)  # type: ignore[no-any-return]


class _Correlation(torch.autograd.Function):
    """By hand, the backward pass takes three box sums and a fraction of autograd's temporaries."""

    @staticmethod
    def forward(context: Any, pred: Tensor, target: Tensor, size: int, flat_variance: float) -> Tensor:
        (a, a_scale), (b, b_scale) = _standardized(pred), _standardized(target)
        shares = box_shares(a, size)
        mean_a, mean_b, aa, bb, ab = (box_sum(term, size).mul_(shares) for term in (a, b, a * a, b * b, a * b))
        variance_a = aa.addcmul_(mean_a, mean_a, value=-1).clamp_(min=0).add_(flat_variance)
        variance_b = bb.addcmul_(mean_b, mean_b, value=-1).clamp_(min=0).add_(flat_variance)
        norm = (variance_a * variance_b).rsqrt_()
        correlation = ab.addcmul_(mean_a, mean_b, value=-1).mul_(norm).clamp_(-1, 1)
        context.size = size
        context.save_for_backward(
            shares, norm, correlation, a, mean_a, variance_a, a_scale, b, mean_b, variance_b, b_scale
        )
        return correlation.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        shares, norm, correlation, *sides = context.saved_tensors
        gradient = gradient * shares
        toward = gradient * norm
        results: list[Tensor | None] = [None] * 4
        for side, (own, other) in enumerate(((sides[:4], sides[4:]), (sides[4:], sides[:4]))):
            if context.needs_input_grad[side]:
                image, mean, variance, scale = own
                away = (gradient * correlation).div_(variance)
                total = (
                    box_sum(toward, context.size).mul_(other[0]).addcmul_(box_sum(away, context.size), image, value=-1)
                )
                results[side] = total.add_(
                    box_sum(away.mul_(mean).addcmul_(toward, other[1], value=-1), context.size)
                ).mul_(scale)
        return tuple(results)


def _standardized(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the image and its factor. Window sums cancel badly in float32 unless the values are near zero."""
    image = image.to(torch.promote_types(image.dtype, torch.float32))
    centered = image - image.mean((2, 3, 4), keepdim=True)
    scale = torch.rsqrt(centered.square().mean((2, 3, 4), keepdim=True) + 1e-20)
    return centered.mul_(scale), scale
