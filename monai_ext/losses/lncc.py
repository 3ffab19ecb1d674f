"""Local normalized cross-correlation."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.fields.filters import box_mean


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
        a, b = _standardize(pred), _standardize(target)
        mean_a, mean_b, aa, bb, ab = (box_mean(term, self.kernel_size) for term in (a, b, a * a, b * b, a * b))
        variance_a = (aa - mean_a * mean_a).clamp(min=0) + self.flat_variance
        variance_b = (bb - mean_b * mean_b).clamp(min=0) + self.flat_variance
        return ((ab - mean_a * mean_b) * torch.rsqrt(variance_a * variance_b)).clamp(-1, 1)


def _standardize(image: Tensor) -> Tensor:
    """Differences of window sums cancel badly in float32 unless the values are near zero."""
    image = image.to(torch.promote_types(image.dtype, torch.float32))
    centered = image - image.mean((2, 3, 4), keepdim=True)
    return centered * torch.rsqrt(centered.square().mean((2, 3, 4), keepdim=True) + 1e-20)
