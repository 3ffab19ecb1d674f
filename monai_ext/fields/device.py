"""What depends on where a tensor lives."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from monai_ext.errors import InputError


def chunk_elements(device: torch.device) -> int:
    """How many numbers one piece of chunked work should hold: within the cache on a CPU, plenty on a GPU."""
    return 2**20 if device.type == "cpu" else 2**26


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, width: int) -> Tensor:
    """Apply a function of `(N, ...)` rows piece by piece; `width` is how many numbers it makes for a row.

    On a CPU, large temporaries cost more to get from the system than to compute.
    """
    size = max(1, chunk_elements(rows.device) // width)
    if torch.is_grad_enabled() or len(rows) <= 4 * size:
        return function(rows)
    first = function(rows[:size])
    result = first.new_empty(len(rows), *first.shape[1:])
    for start in range(0, len(rows), size):
        result[start : start + size] = function(rows[start : start + size]) if start else first
    return result


@contextmanager
def full_precision(tensor: Tensor) -> Iterator[None]:
    """Suspend autocast and a GPU's TF32. They would cost coordinates whole voxels, and window sums all their digits."""
    kernels = (torch.backends.cuda.matmul, torch.backends.cudnn.conv) if tensor.is_cuda else ()  # type: ignore[attr-defined]
    earlier = [kind.fp32_precision for kind in kernels]
    try:
        for kind in kernels:
            kind.fp32_precision = "ieee"
        with torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False):
            yield
    finally:
        for kind, precision in zip(kernels, earlier, strict=True):
            kind.fp32_precision = precision


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """A context that runs convolutions in bfloat16 where that is faster."""
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled and has_bfloat16(device))


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked to work; by default CUDA if there is one, otherwise the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name}: not available here; use cpu, or cuda where there is a GPU") from error
    return torch.device(name)


def own_device(name: str | torch.device | None = None) -> torch.device:
    """As `choose_device`, for one of the processes that `torchrun` started: each gets another GPU."""
    if (device := choose_device(name)).type != "cuda":
        return device
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def upload(values: Any, device: torch.device | None, dtype: torch.dtype = torch.float32) -> Tensor:
    """A few numbers as a tensor on `device`. An ordinary copy would first wait for all of a GPU's pending work."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=True)


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A float32 vector that is copied to its device once."""
    return upload(values, device)
