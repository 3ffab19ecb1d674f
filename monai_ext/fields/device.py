"""The two things that depend on where a tensor lives."""

from __future__ import annotations

import torch
from torch import Tensor


def chunk_elements(device: torch.device) -> int:
    """How many numbers one piece of chunked work should hold: within the cache on a CPU, plenty on a GPU."""
    return 2**20 if device.type == "cpu" else 2**26


def full_precision(tensor: Tensor) -> torch.autocast:
    """A context that suspends autocast, because half precision would cost coordinates whole voxels."""
    return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)
