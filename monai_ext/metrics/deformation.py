"""How plausible a field is."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import jacobian_determinant

_SLAB_VOXELS = 2**21


def determinant_map(field: Tensor) -> np.ndarray:
    """Return det J, `(I, J, K)`, of a `(1, 3, I, J, K)` field in voxels, in slabs of bounded memory."""
    rows, columns, depth = field.shape[2:]
    result = np.empty((depth, columns, rows), np.float32)
    thickness = max(4, _SLAB_VOXELS // (rows * columns))
    for start in range(0, depth, thickness):
        before = min(start, 1)
        # Reversing both the axes and the channels keeps det J, and runs along memory in the order of the files.
        slab = field[..., start - before : start + thickness + 1].permute(0, 1, 4, 3, 2).flip(1)
        result[start : start + thickness] = jacobian_determinant(slab)[0, 0, before : before + thickness].cpu()
    return result.T


def deformation_metrics(field: Tensor | np.ndarray) -> dict[str, float]:
    """Folded voxels in per cent, and Learn2Reg's SDlogJ, for a `(1, 3, I, J, K)` field in voxels or its det J map.

    As in Learn2Reg, two voxels at each edge are left out, and SDlogJ is the deviation of `log(det J + 3)`.
    """
    determinant = determinant_map(field) if isinstance(field, Tensor) else field
    inner = slice(2, -2) if min(determinant.shape) > 4 else slice(None)
    values = torch.from_numpy(determinant.T)[inner, inner, inner]
    totals = torch.zeros(3, dtype=torch.float64)
    for slab in values.split(max(1, _SLAB_VOXELS // values[0].numel())):
        # Centered near its mean, the sum of squares needs no double precision.
        logarithm = (slab + 3).div_(4).clamp_(min=2.5e-10).log_()
        totals += torch.stack([(slab <= 0).count_nonzero(), logarithm.sum(), logarithm.square().sum()])
    folded, mean, mean_square = (totals / values.numel()).tolist()
    return {"folded_percent": 100 * folded, "sdlogj": max(mean_square - mean**2, 0) ** 0.5}


def hessian_norm(field: Tensor, spacing: Sequence[float] = (1.0, 1.0, 1.0)) -> float:
    """The mean Frobenius norm of the second derivatives of a `(1, 3, I, J, K)` field in voxels, in 1 / `spacing`."""
    squares = torch.zeros_like(field[0, 0, 2:, 2:, 2:])
    rows, columns, depth = squares.shape
    for component, first, second in itertools.product(range(3), repeat=3):
        if first <= second:
            weight = (1 if first == second else 2) * (spacing[component] / spacing[first] / spacing[second]) ** 2
            derivative = field[0, component].diff(dim=first).diff(dim=second)[:rows, :columns, :depth]
            squares.addcmul_(derivative, derivative, value=weight)
    return float(squares.sqrt_().mean())
