"""Trying candidates out: a small, quick registration from each, and one score for all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from monai_ext.fields import smooth
from monai_ext.inferers.refinement import Refinement, RefinementStage
from monai_ext.inferers.sketch import SIGNED, UNSIGNED, Sketch

_CLOSEST = 0.97
"""Beyond this, a correlation says no more about being right."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way in which the smaller scan may lie in the larger.

    Attributes:
        matrix: 4x4 in RAS millimeters.
        kind: how it departs from the headers: `headers`, `shift`, `size`, `tilt`, `turn` or `mirror`.
        without_fill: whether the scans' fills are taken as unscanned.
        score: the evidence for it after a trial, less a charge for the deformation that it needed.
        likeness: the correlation of the edges after that trial, whatever their sign.
        polarity: the same with their sign, which is negative for an inverted contrast.
    """

    matrix: np.ndarray
    kind: str
    without_fill: bool = False
    score: float = 0.0
    likeness: float = 0.0
    polarity: float = 0.0


class Trial:
    """Registers two sketches on about `cells` voxels of the `small` one.

    Args:
        charge: taken off the score for each voxel of deformation beyond the affine part.
    """

    def __init__(self, small: Sketch, large: Sketch, cells: int, charge: float = 0.1) -> None:
        self.small, self.large, self.charge = small, large, charge
        self.grid = small.grid(max(np.cbrt(small.body.volume / cells), small.body.spacing.min()))
        self.refinement = Refinement([RefinementStage(1, 5, 1.0, 2.0, 0.1, 0.005)])
        self._own = {False: small.seen(self.grid)}
        features, mask = self._own[False]
        self._structure = (features.square() * mask).sum() + 1e-9

    def __call__(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates with their scores, each moved by the affine part of what its trial found."""
        (own, own_mask), (other, other_mask) = self._views(candidates)
        other[:, SIGNED] *= _correlation(own, other, own_mask * other_mask, SIGNED).sign().view(-1, 1, 1, 1, 1)
        field = self.refinement(torch.zeros_like(own[:, :3]), own, other, torch.cat([own_mask, other_mask], dim=1))
        _, (other, other_mask) = self._views(candidates, field)
        overlap = own_mask * other_mask
        edges = (smooth(own.square().sum(1, True), 1.0) * smooth(other.square().sum(1, True), 1.0)).sqrt()
        tried = []
        for one, vectors, weights in zip(
            self._scored(candidates, own, other, overlap), field, overlap * edges, strict=True
        ):
            step, rest = _affine_part(vectors.flatten(1).t().cpu().numpy(), weights[0].cpu().numpy())
            matrix = one.matrix @ self.grid.affine @ step @ np.linalg.inv(self.grid.affine)
            tried.append(replace(one, matrix=matrix, score=one.score * (1 - self.charge * rest)))
        return tried

    def as_they_lie(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates with their scores, without any deformation."""
        (own, own_mask), (other, other_mask) = self._views(candidates)
        return self._scored(candidates, own, other, own_mask * other_mask)

    def are_alike(self, first: Candidate, second: Candidate) -> bool:
        """Whether two candidates place no corner of the scan more than a voxel and a half apart."""
        return first.without_fill == second.without_fill and self.apart(first, second, reach=1) < 1.5

    def apart(self, first: Candidate, second: Candidate, reach: float = 0.5) -> float:
        """The largest distance in voxels between their places for the corners of this share of the scan's extent."""
        corners = (
            (np.array(list(itertools.product((-reach, reach), repeat=3))) + 1) / 2 * (np.array(self.grid.shape) - 1)
        )
        moved = apply_affine(self.grid.moved(first.matrix).index_map(self.grid.moved(second.matrix)), corners)
        return float(np.linalg.norm(moved - corners, axis=1).max())

    def _scored(self, candidates: Sequence[Candidate], own: Tensor, other: Tensor, overlap: Tensor) -> list[Candidate]:
        signed, unsigned = (_correlation(own, other, overlap, part) for part in (SIGNED, UNSIGNED))
        # Fisher's z grows with the root of what was compared, so a close match on a small overlap can win.
        share = (own.square() * overlap).sum((1, 2, 3, 4)) / self._structure
        scores = torch.stack([signed.abs(), unsigned]).clamp(0, _CLOSEST).atanh().mean(0) * share.sqrt()
        rows = torch.stack([scores, unsigned, signed], dim=1).tolist()
        return [replace(one, score=s, likeness=u, polarity=p) for one, (s, u, p) in zip(candidates, rows, strict=True)]

    def _views(self, candidates: Sequence[Candidate], field: Tensor | None = None) -> list[tuple[Tensor, Tensor]]:
        own, other = [], []
        for place, one in enumerate(candidates):
            if one.without_fill not in self._own:
                self._own[True] = self.small.unfilled.seen(self.grid)
            own.append(self._own[one.without_fill])
            large = self.large.unfilled if one.without_fill else self.large
            other.append(large.seen(self.grid.moved(one.matrix), None if field is None else field[place, None]))
        return [(torch.cat([f for f, _ in views]), torch.cat([m for _, m in views])) for views in (own, other)]


def _correlation(first: Tensor, second: Tensor, weights: Tensor, part: slice) -> Tensor:
    first, second = ((one[:, part] * weights.sqrt()).flatten(1) for one in (first, second))
    return torch.cosine_similarity(first, second)


def _affine_part(vectors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The 4x4 matrix in voxels that fits `(N, 3)` vectors under `(I, J, K)` weights, and the rest's usual length."""
    places, weights = np.indices(weights.shape).reshape(3, -1).T, weights.ravel() + 1e-9
    center, shift = (np.average(values, axis=0, weights=weights) for values in (places, vectors))
    places, vectors, weights = places - center, vectors - shift, weights / weights.sum()
    # The identity keeps a thin slab from being stretched across.
    linear = np.linalg.solve((places.T * weights) @ places + np.eye(3), (places.T * weights) @ vectors).T
    rest = np.sqrt(weights @ np.square(vectors - places @ linear.T).sum(1))
    return from_matvec(np.eye(3) + linear, shift - linear @ center), float(rest)
