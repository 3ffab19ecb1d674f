"""Supervising features with label maps."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from monai_ext.data.view import UNLABELED

_IMPOSSIBLE = -1e4


class SegmentationLoss(nn.Module):
    """Cross-entropy plus one minus the mean soft Dice of the batch, over the foreground classes that it holds.

    It builds no one-hot target, which is most of the time that MONAI's `DiceCELoss` takes on a CPU.
    """

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        """Compare `(B, C, I, J, K)` logits with `(B, 1, I, J, K)` classes: 0 to C - 1, or `UNLABELED`."""
        if logits.stride(1) == 1:  # Either layout is used as it lies.
            logits, classes = (part.movedim(1, -1).flatten(0, -2)[..., None] for part in (logits, classes))
        logarithms, classes = logits.flatten(2).float().log_softmax(1), classes.flatten(2)
        known = (classes != UNLABELED).float()
        target = (classes * known).long()
        own = logarithms.gather(1, target)
        empty = own.new_zeros(logits.shape[1])
        overlap, size = (empty.scatter_add(0, target.flatten(), part.flatten()) for part in (own.exp() * known, known))
        dice = 2 * overlap / (size + (logarithms.exp() * known).sum((0, 2)) + 1)
        present = size[1:] > 0
        return ((1 - dice[1:]) * present).sum() / present.sum().clamp(min=1) - (own * known).sum() / (known.sum() + 1)


def merge_unlabeled(logits: Tensor, is_labeled: Tensor) -> Tensor:
    """Count as background each class of `(B, C, I, J, K)` logits that is not `(B, C)` labeled in its scan."""
    rows, is_organ = logits.movedim(1, -1).float(), is_labeled[:, None, None, None].clone()
    is_organ[..., 0] = False
    background = rows.masked_fill(is_organ, _IMPOSSIBLE).logsumexp(-1, keepdim=True)
    return torch.cat([background, rows.masked_fill(~is_organ, _IMPOSSIBLE)[..., 1:]], dim=-1).movedim(-1, 1)
