"""Making a deformation earn its freedom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.fields import is_inside, sample, shrunk_shape, smooth, voxel_grid
from monai_ext.fields.correlation import ramp
from monai_ext.fields.filters import resize_positions
from monai_ext.fields.halves import Halves
from monai_ext.fields.pyramid import Pyramid
from monai_ext.fields.table import VoxelTable
from monai_ext.inferers.refinement import Held, Refinement, RefinementStage
from monai_ext.inferers.working_pair import WorkingPair

_CLOSEST = 0.97


class Earned(NamedTuple):
    """The outcome of comparing a free field with a stiff one.

    Attributes:
        halves: the blend of both.
        held: how the later stages are held back where the free one lost.
        organ_trust: from 0 to 1, how far predicted organs are to go on steering.
        detail: the correlation of the scans' fine detail under the better of the two.
    """

    halves: Halves
    held: Held
    organ_trust: float
    detail: float


@dataclass(frozen=True)
class Restraint:
    """Fits a second, stiff field from the images alone, and keeps the free one only where it is the better.

    Both are fitted at half resolution or less, and judged on the finer detail that neither has seen. Bending toward
    what only one scan shows, such as a tracer, a streak or a predicted outline, fits better and yet matches that detail
    worse.

    Attributes:
        stages: of the stiff fit, coarsest first.
        stiffness: what the later stages' own is multiplied by where the stiff field wins. If even that one matches no
            better than the start, they get its square.
        gain: by how much the free field has to raise the detail's correlation, as Fisher's z, to win outright.
        rise: that grows by this many times the stiff field's own z, since a close match is also a noisy one.
        reach: the width in voxels of the neighborhood over which that is judged, half and half with the whole scan.
        chance: the share of the coarse mismatch that any free field removes by chance. Tissue without detail, such as
            the heart's wall, can only show that more than this is explained,
        fit_weight: which then counts with this weight, unless the detail speaks against it.
        kinship: the detail's correlation at which predicted organs start to fade, and at which they are gone.
        handicaps: two contrasts share little detail, and some of it by chance, so the free field starts this far
            behind; by the second figure if the headers align them, as in one examination.
        few_voxels: with this many at half resolution, the stiff field is twice as stiff.
        any_contrast: the network finds strangers' organs whatever their contrasts. It then also finds them, wrongly
            outlined, in scans such as PET, so they lose their say if the stiff field matches the detail better.
    """

    stages: Sequence[RefinementStage] = (
        RefinementStage(3, 7, 1.8, 6.0, 0.1, 0.025, 0.4),
        RefinementStage(2, 5, 0.8, 5.0, 0.1, 0.025, 0.4),
    )
    stiffness: float = 6.0
    gain: float = 0.04
    rise: float = 4.0
    reach: float = 8.0
    chance: float = 0.15
    fit_weight: float = 0.3
    kinship: Sequence[float] = (0.3, 0.45)
    few_voxels: float = 400.0
    handicaps: Sequence[float] = (0.02, 0.08)
    any_contrast: bool = False

    def __call__(
        self, free: Halves, start: Halves, working: WorkingPair, midway: bool, stiffness: float = 1.0
    ) -> Earned:
        """`free` was refined from the network's field, and the stiff fit begins at `start`."""
        images = [own.channels(slice(-working.organ_channels or None)) for own in working.features]
        detail, stiff = _Detail(images, working.masks), start
        free_sums = detail.sums(free)
        # On few voxels, as in a small mask, a lead has to be larger to mean anything, and less can be fitted.
        voxels = float(free_sums[:, 4].sum()) + 1
        noise, scarcity = 2 / voxels**0.5, min(1 + self.few_voxels / voxels, 10)
        # Where the contrasts differ, one of them may be new to the network, and its organs have to prove themselves.
        evidence = working.evidence
        is_known = bool(working.organs) and (evidence.same_contrast or (self.any_contrast and not evidence.is_clear))
        handicap = 0.0 if evidence.same_contrast or is_known else self.handicaps[evidence.headers_hold]
        free_detail = _overall(free_sums)
        handicap *= 1 - float(ramp(free_detail.tanh(), *self.kinship))
        loose = free_detail - noise - handicap
        for stage in self.stages:
            fit = Refinement([stage.stiffened(stiffness * scarcity)], stage.downsample)
            stiff = fit.improve(stiff, images, working.masks, midway, Held(torch.zeros_like(free_sums[:, :1])))
            stiff_sums = detail.sums(stiff)
            tight = _overall(stiff_sums)
            if loose > 1.5 * tight + self.gain / 2 or (is_known and tight < self.kinship[0] / 2):
                return Earned(free, Held(), 1.0, float(loose.tanh()))  # Further stages could not catch up.
        trust = float(1 - ramp(tight.tanh(), *self.kinship))
        if not is_known:
            trust *= float(ramp(loose - tight, 0, self.gain / 2))
        elif self.any_contrast:
            trust *= float(ramp(loose - tight, -self.gain, -self.gain / 2))
        # Both count twice here, because this lead is averaged with the local one, which has neither.
        freedom = self._freedom(stiff_sums, free_sums, loose - tight - noise - handicap)
        freedom = smooth(freedom.clamp(min=trust if working.organs else 0), 1.5)
        need = ramp(tight + noise - _overall(detail.sums(start)), 0, self.gain)
        sides = zip(*(halves.resized(detail.half) for halves in (start, stiff, free)), strict=True)
        blend = Halves(*(still.lerp(tense, need).lerp(lax, freedom) for still, tense, lax in sides))
        # More stiffness would flatten a field that the user brought.
        held = Held(freedom, scarcity * self.stiffness ** (1 if start.to_moving.any() else 2 - float(need)))
        return Earned(blend, held, trust, float(loose.maximum(tight).tanh()))

    def _freedom(self, stiff_sums: Tensor, free_sums: Tensor, overall_gain: Tensor) -> Tensor:
        stiff, free = (smooth(sums, self.reach / 2) for sums in (stiff_sums, free_sums))
        local_gain = _fisher(free) - _fisher(stiff)
        left_stiff, left_free = ((sums[:, 3:4] + 1e-4) / (sums[:, 4:] + 1e-4) for sums in (stiff, free))
        explained = (left_stiff / left_free).log() - self.chance
        explained = explained.minimum(explained * ramp(local_gain, -self.gain / 2, self.gain / 4))
        evidence = (local_gain + overall_gain) / 2 + self.fit_weight * explained
        return ramp(evidence / (1 + self.rise * _fisher(stiff).clamp(min=0)), 0, self.gain)


class _Detail:
    """What the features hold beyond their copy at half resolution, at the voxels of that copy."""

    def __init__(self, features: Sequence[Pyramid], masks: Tensor) -> None:
        self.shape, self.masks = masks.shape[2:], masks
        self.half = shrunk_shape(self.shape, 2)
        self.tables = [(VoxelTable(own.volume), VoxelTable(own.at(self.half))) for own in features]

    def sums(self, halves: Halves) -> Tensor:
        """Return `(1, 5, *half)`: the details' product and squares, the coarse mismatch, and where both hold data."""
        # Midway between the voxels of the full grid, interpolation would blur the detail away.
        lattice = voxel_grid(self.half, self.masks.device) - 0.25
        details, coarse, overlap = [], [], self.masks.new_ones(())
        for side, (field, (full, half)) in enumerate(zip(halves.resized(self.half), self.tables, strict=True)):
            places = resize_positions(lattice + field, self.half, self.shape)
            coarse.append(half(lattice + field))
            details.append(full(places).sub_(coarse[-1]))
            overlap = overlap * sample(self.masks[:, side, None], places) * is_inside(places, self.shape)
        (fixed, moving), mismatch = details, coarse[0] - coarse[1]
        pairs = ((fixed, moving), (fixed, fixed), (moving, moving), (mismatch, mismatch))
        sums = torch.stack([(first * second).sum(-1) for first, second in pairs], dim=1)
        return torch.cat([sums * overlap, overlap], dim=1)


def _overall(sums: Tensor) -> Tensor:
    return _fisher(sums.mean((2, 3, 4), keepdim=True))


def _fisher(sums: Tensor) -> Tensor:
    """Where there is next to no detail, the correlation is 0."""
    norm = (sums[:, 1:2] * sums[:, 2:3]).sqrt()
    return (sums[:, :1] / (norm + 0.02 * norm.mean() + 1e-12)).clamp(-_CLOSEST, _CLOSEST).atanh()
