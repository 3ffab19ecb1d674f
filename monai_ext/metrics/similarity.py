"""Similarity between two images."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.losses import SignedLNCCLoss

_BINS = 32


def similarity_metrics(fixed: Tensor, moving: Tensor, overlap: Tensor) -> dict[str, float | None]:
    """Signed LNCC, the mean squared error, and normalized mutual information, which also suits different contrasts.

    The images are `(1, 1, I, J, K)` in [0, 1], compared where the boolean `overlap` holds; if nowhere, all are `None`.
    """
    if not overlap.any():
        return {"lncc": None, "mse": None, "nmi": None}
    first, second = ((image[overlap] * _BINS).long().clamp(0, _BINS - 1) for image in (fixed, moving))
    joint = torch.bincount(first * _BINS + second, minlength=_BINS**2).view(_BINS, _BINS) / len(first)
    fixed_entropy, moving_entropy, joint_entropy = (
        float(torch.special.entr(shares).sum()) for shares in (joint.sum(1), joint.sum(0), joint)
    )
    return {
        "lncc": -float(SignedLNCCLoss()(moving, fixed, overlap)),
        "mse": float(((fixed - moving).square() * overlap).sum() / len(first)),
        "nmi": (fixed_entropy + moving_entropy) / joint_entropy if joint_entropy > 0 else 1.0,
    }
