"""Letting `torch.jit.trace` record code that computes with its tensors' sizes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor


def call_traceably(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Call a function while tracing. The trace then refuses inputs of another shape.

    The tracer hands out sizes as tensors, which Python cannot round or hash. So the operations are first listed in
    another thread, where sizes are numbers, and the tracer sees that list.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    @torch.no_grad()
    def listed() -> Callable[..., Tensor]:
        function(*inputs)  # Filters that are made on first use then count as constants.
        return make_fx(lambda *own: function(*(one.expand(one.shape) for one in own)))(*inputs)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(listed).result()(*inputs)
