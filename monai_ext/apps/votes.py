"""Adding up weighted label maps. Each label is kept in its own box, so many labels need little more memory than one."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from monai_ext.metrics.regions import label_regions

Box = tuple[slice, ...]


class Votes:
    """The sums of the weights on one grid, by label and in `total`. The background has what the labels leave."""

    def __init__(self, shape: tuple[int, ...], device: torch.device | None = None) -> None:
        self.total = torch.zeros(shape, device=device)
        self._sums: dict[int, tuple[Box, Tensor]] = {}

    def add(self, labels: np.ndarray, weights: Tensor) -> None:
        """Both are `(I, J, K)`."""
        self.total += weights
        for label, region in label_regions(labels).items():
            box, sums = self._covering(label, region.box)
            sums[_within(region.box, box)] += weights[region.box] * torch.tensor(region.mask, device=weights.device)

    def shares(self, margin: int = 0) -> dict[int, tuple[Box, Tensor]]:
        """Each label's box, with a `margin` of voxels, and its share of the total there."""
        shares = {}
        for label, (box, _) in sorted(self._sums.items()):
            sides = zip(box, self.total.shape, strict=True)
            wider = tuple(slice(max(span.start - margin, 0), min(span.stop + margin, size)) for span, size in sides)
            shares[label] = wider, self._covering(label, wider)[1] / self.total[wider].clamp(min=1e-30)
        return shares

    def _covering(self, label: int, box: Box) -> tuple[Box, Tensor]:
        earlier, sums = self._sums.get(label, (box, None))
        both = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(earlier, box, strict=True))
        if sums is None or both != earlier:
            self._sums[label] = both, torch.zeros_like(self.total[both])
            if sums is not None:
                self._sums[label][1][_within(earlier, both)] = sums
        return self._sums[label]


def label_type(ids: Iterable[int]) -> np.dtype:
    """The smallest that holds them."""
    return np.result_type(*map(np.min_scalar_type, (0, *ids)))


def _within(part: Box, whole: Box) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True))
