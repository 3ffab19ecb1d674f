"""Metrics of fields with MONAI's interface: call them on batches, then `aggregate`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction
from torch import Tensor

from monai_ext.fields import sample
from monai_ext.metrics.deformation import deformation_metrics


class _MeanMetric(CumulativeIterationMetric):
    def aggregate(self, reduction: str = "mean") -> Tensor:  # type: ignore[override]
        return do_metric_reduction(self.get_buffer(), reduction)[0]  # type: ignore[return-value]


class DeformationMetric(_MeanMetric):
    """`"folded_percent"` or `"sdlogj"` of each of `(B, 3, I, J, K)` fields in voxels, as in `metrics.json`."""

    def __init__(self, measure: str = "folded_percent") -> None:
        super().__init__()
        if measure not in ("folded_percent", "sdlogj"):
            raise ValueError(f"measure must be 'folded_percent' or 'sdlogj', got {measure!r}.")
        self.measure = measure

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Tensor:
        fields = y_pred.as_subclass(Tensor).float().split(1)
        return torch.tensor([[deformation_metrics(field)[self.measure]] for field in fields], device=y_pred.device)


class LandmarkErrorMetric(_MeanMetric):
    """The mean target registration error of `(B, 3, I, J, K)` fields in voxels, in the unit of `spacing`.

    The target is `(B, N, 6)`: each fixed point and then its moving point, in voxels of the field's grid.
    """

    def __init__(self, spacing: Sequence[float] = (1.0, 1.0, 1.0)) -> None:
        super().__init__()
        self.spacing = tuple(spacing)

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Tensor:
        if y is None or y.shape[-1] != 6:
            raise ValueError("The target must be (B, N, 6): fixed and moving points.")
        fixed, moving = y.as_subclass(Tensor).float().transpose(1, 2).split(3, dim=1)
        errors = (fixed + sample(y_pred.as_subclass(Tensor), fixed) - moving) * fixed.new_tensor(self.spacing)[:, None]
        return errors.square().sum(1).sqrt().mean(1, keepdim=True)
