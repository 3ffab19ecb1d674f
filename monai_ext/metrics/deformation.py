"""How plausible a field is."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields import jacobian_determinant

_SLICES = 32


def deformation_metrics(field: Tensor) -> dict[str, float]:
    """Folded voxels in per cent, and Learn2Reg's SDlogJ, for a `(1, 3, I, J, K)` field in voxels.

    As in Learn2Reg, two voxels at each edge are left out, and SDlogJ is the deviation of `log(det J + 3)`.
    """
    edge = 2 if min(field.shape[2:]) > 4 else 0
    inner = slice(edge, -edge or None)
    length = field.shape[2]
    count, totals = 0, torch.zeros(3, dtype=torch.float64, device=field.device)
    for start in range(edge, length - edge, _SLICES):
        stop, before = min(start + _SLICES, length - edge), min(start, 1)
        determinant = jacobian_determinant(field[:, :, start - before : stop + 1])
        determinant = determinant[0, 0, before : before + stop - start, inner, inner]
        logarithm = (determinant + 3).clamp(min=1e-9).log().double()
        totals += torch.stack([(determinant <= 0).sum(), logarithm.sum(), logarithm.square().sum()])
        count += determinant.numel()
    folded, mean, mean_square = (totals / count).tolist()
    return {"folded_percent": 100 * folded, "sdlogj": max(mean_square - mean**2, 0) ** 0.5}
