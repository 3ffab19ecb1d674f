"""The optimizer that gets the most out of a short training."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from monai_ext.fields.device import has_bfloat16


class OrthogonalAdam(torch.optim.Adam):
    """Adam, except that each convolution kernel steps along its orthogonalized momentum, as in Muon (Jordan, 2024).

    PyTorch's own Muon takes matrices only. Steps have the size of Adam's, so one learning rate serves both kinds.
    """

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3, weight_decay: float = 0.0) -> None:
        super().__init__(params, lr, betas=(0.9, 0.99))
        self.kernel_decay = weight_decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None or kernel.ndim < 4 or min(kernel.shape[:2]) < 8 or kernel.shape[2] == 1:
                    continue
                # Adam expects its own entries in every state that it loads.
                state = self.state[kernel]
                state.setdefault("step", torch.zeros(()))
                momentum = state.setdefault("exp_avg", torch.zeros_like(kernel)).lerp_(kernel.grad, 0.1)
                direction = _orthogonalized(kernel.grad.lerp(momentum, 0.9).flatten(1))
                kernel.mul_(1 - group["lr"] * self.kernel_decay)
                kernel.sub_(direction.view(kernel.shape), alpha=0.2 * group["lr"] * max(direction.shape) ** 0.5)
                kernel.grad = None
        super().step()


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz steps."""
    matrix = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bfloat16(matrix.device) else torch.float32)
    for _ in range(5):
        gram = matrix @ matrix.t()
        matrix = torch.addmm(matrix, 2.0315 * gram @ gram - 4.775 * gram, matrix, beta=3.4445)
    return matrix
