"""Supervising features with label maps."""

from __future__ import annotations

from torch import Tensor, nn

UNLABELED = 255
"""The class of voxels about which nothing is known, such as those outside the scan."""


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
