"""Changing an image's intensities by a curve."""

from __future__ import annotations

import torch
from torch import Tensor


def through_curve(image: Tensor, curve: Tensor) -> Tensor:
    """Map values in [0, 1] through the polygon whose `(N,)` heights are evenly spaced over that range."""
    scaled = image * (len(curve) - 1)
    below = scaled.long().clamp(0, len(curve) - 2)
    return torch.lerp(curve[below], curve[below + 1], scaled - below)
