"""Fusing atlases' labels, each weighted by how well its image agrees with the target nearby."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_ext.apps.votes import Votes, label_type
from monai_ext.fields import resize, smooth
from monai_ext.fields.correlation import masked_mean
from monai_ext.fields.gaps import fill_gaps
from monai_ext.geometry import Grid, Scan, Volume
from monai_ext.networks import MINDFeatures


class WarpedAtlas(NamedTuple):
    """Both are on the target's grid. The `image` is NaN where the atlas has no data."""

    image: Scan
    labels: Scan
    same_contrast: bool


@dataclass(frozen=True)
class LabelFusion:
    """Lengths are in voxels of the grid on which the atlases were registered.

    Attributes:
        patch: the width over which brightness is compared, less its mean over twice that width.
        power: a vote's weight falls with this power of the difference, and as much again for the structure's.
        floor: a difference that counts as a perfect match, as a share of the variance around the labels.
        blur: of the votes.
        background: the weight of a vote for no label. Atlases disagree most on small organs, which would shrink.
    """

    patch: float = 1.0
    power: float = 2.0
    floor: float = 0.02
    blur: float = 0.5
    background: float = 0.6

    @torch.no_grad()
    def __call__(
        self, target: Volume, atlases: Iterable[WarpedAtlas], grid: Grid, voxel_mm: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the winning share of the votes, on `grid`. One atlas is in memory at a time.

        `grid` is a box of the atlases' own, and `voxel_mm` the unit of the lengths.
        """
        working = grid.resized(grid.shape_at(voxel_mm / 2))
        unit = voxel_mm / working.spacing
        image, mask = target.resampled(working)
        votes = Votes(working.shape, image.device)
        for atlas in atlases:
            self._vote(votes, image, mask, atlas, working, unit)
        return self._decide(votes, working, grid, unit)

    def _vote(
        self, votes: Votes, target: Tensor, mask: Tensor, atlas: WarpedAtlas, grid: Grid, unit: np.ndarray
    ) -> None:
        """An atlas of the target's contrast also votes from one step away along each axis, which mends small errors."""
        part = atlas.image.around(grid)
        values = part.as_tensor().to(target.device)
        known = values.isfinite().float()
        image, own_mask = Volume(fill_gaps(values.nan_to_num(0), known), known, part.grid).resampled(grid)
        labels = atlas.labels.around(grid).resampled(grid, nearest=True)
        near = smooth(torch.from_numpy(labels != 0).to(image)[None, None], (2 * unit).tolist()) * mask * own_mask
        target, image = _standardized(target, near), _standardized(image, near)
        weight, width = self._by_structure(target, image, unit) * (mask > 0.5), (self.patch * unit).tolist()
        if not atlas.same_contrast:
            votes.add(labels, (weight.square() * own_mask)[0, 0])
            return
        target, image = (one - smooth(one, (2 * self.patch * unit).tolist()) for one in (target, image))
        steps = np.diag(np.maximum(unit.round(), 1).astype(int))
        for step in (0 * steps[0], *steps, *-steps):
            index = np.ix_(*(np.clip(np.arange(n) + by, 0, n - 1) for n, by in zip(grid.shape, step, strict=True)))
            shifted, present = (one[0, 0][index] for one in (image, own_mask))
            difference = smooth((shifted - target[0, 0]).square(), width)
            votes.add(labels[index], weight[0, 0] * present * (1 + difference / self.floor) ** -self.power)

    def _by_structure(self, target: Tensor, image: Tensor, unit: np.ndarray) -> Tensor:
        """Return `(1, 1, I, J, K)` weights from features that are blind to contrast, such as that of an injection."""
        shape = target.shape[2:]
        coarse = np.maximum(np.round(shape / np.maximum(unit, 1)), 2).astype(int).tolist()
        first, second = (MINDFeatures(noise=0.15)(resize(one, coarse)) for one in (target, image))
        difference = smooth((first - second).square().mean(1, keepdim=True), 1.5 * self.patch)
        return (1 + resize(difference, shape) / self.floor) ** -self.power

    def _decide(self, votes: Votes, working: Grid, grid: Grid, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = votes.shares(margin=2 + int(3 * self.blur * unit.max()))
        labels, best = np.zeros(grid.shape, label_type(shares)), np.zeros(grid.shape, np.float32)
        rest, whole = np.ones_like(best), Scan(best, grid, "")
        for label, (box, share) in shares.items():
            own = working.box([span.start for span in box], [span.stop for span in box])
            part = whole.around(own).grid
            start = part.index_map(grid)[:3, 3].round().astype(int)
            place = tuple(map(slice, start, start + part.shape))
            values = Scan(smooth(share, (self.blur * unit).tolist()).cpu().numpy(), own, "").resampled(part)
            labels[place][values > best[place]] = label
            np.maximum(best[place], values, out=best[place])
            rest[place] -= values
        has_votes = Scan((votes.total > 0).cpu().numpy(), working, "").resampled(grid, nearest=True)
        is_label = (best > self.background * rest) & has_votes
        return labels * is_label, (np.where(is_label, best, rest) * has_votes).clip(0, 1)


def _standardized(image: Tensor, weights: Tensor) -> Tensor:
    """By the tissue in and around the labels, so that air and bone do not set the scale."""
    image = image - masked_mean(image, weights)
    return (image / (masked_mean(image.square(), weights).sqrt() + 1e-6)).clamp(-3, 3)
