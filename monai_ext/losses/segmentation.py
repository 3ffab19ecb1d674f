"""Supervising features with label maps."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from monai_ext.data.view import UNLABELED
from monai_ext.fields.device import full_precision


class SegmentationLoss(nn.Module):
    """Cross-entropy plus one minus the mean soft Dice of the batch, over the foreground classes that it holds.

    It builds no one-hot target, which is most of the time that MONAI's `DiceCELoss` takes on a CPU.
    """

    def forward(self, logits: Tensor, classes: Tensor, is_labeled: Tensor | None = None) -> Tensor:
        """Compare `(B, C, I, J, K)` logits with `(B, 1, I, J, K)` classes: 0 to C - 1, or `UNLABELED`.

        A class that is not `(B, C)` labeled in a scan counts as its background.
        """
        known = (classes != UNLABELED).flatten(1).float()
        target = (classes.flatten(1) * known).long()
        with full_precision(logits):
            rows = logits.movedim(1, -1).flatten(1, -2).float().softmax(2)
            own, found = rows.gather(2, target[..., None])[..., 0], (known[:, None] @ rows)[:, 0]
            if is_labeled is not None:
                unlabeled = F.pad(~is_labeled[:, 1:], (1, 0)).float()
                own, found = own + (rows @ unlabeled[..., None])[..., 0] * (target == 0), found * (1 - unlabeled)
        empty = own.new_zeros(logits.shape[1])
        overlap, size = (empty.scatter_add(0, target.flatten(), part.flatten()) for part in (own * known, known))
        dice, present = 2 * overlap / (size + found.sum(0) + 1), size[1:] > 0
        entropy = -((own + 1e-20).log() * known).sum() / (known.sum() + 1)
        return ((1 - dice[1:]) * present).sum() / present.sum().clamp(min=1) + entropy
