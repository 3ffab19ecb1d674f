"""From two aligned scans to a field: the network, then the refinement, held back by the evidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.fields import map_vectors, shrunk_shape, smooth, unfold
from monai_ext.fields.device import mixed_precision
from monai_ext.fields.halves import Halves
from monai_ext.fields.pyramid import Pyramid
from monai_ext.geometry import Grid
from monai_ext.inferers.finer import FinerGrid
from monai_ext.inferers.focus import OrganFocus
from monai_ext.inferers.refinement import Held, Refinement
from monai_ext.inferers.restraint import Restraint
from monai_ext.inferers.working_pair import WorkingPair
from monai_ext.networks.base import Match

_LEAST_VOLUME = 0.003


class Deformed(NamedTuple):
    """What deforming a pair gave.

    Attributes:
        halves: over the extent of `grid`, without the affine part.
        grid: the working grid.
        points: any `(N, 3)` driving points in the fixed scan, in RAS millimeters.
        findings: further fields of `Evidence`.
    """

    halves: Halves
    grid: Grid
    points: np.ndarray | None
    findings: dict[str, Any]

    def field(self, target: Grid | None = None) -> tuple[Tensor, Grid]:
        """An unfolded `(1, 3, I, J, K)` field, fixed to moving, in voxels of a grid over `target`, and that grid."""
        own = self.grid.resized(self.halves.to_fixed.shape[2:])
        target = target or self.grid
        grid = target.resized(shrunk_shape(target.shape * target.spacing, np.cbrt(own.spacing.prod())))
        field = self.halves.joined(grid.positions_in(own, self.halves.to_fixed.device))
        return unfold(map_vectors(field.new_tensor(own.index_map(grid)), field), _LEAST_VOLUME), grid

    def reversed(self, affine: np.ndarray) -> Deformed:
        """For the pair in the other order, whose 4x4 matrix from fixed to moving is `affine`, in RAS millimeters."""
        back, points = np.linalg.inv(affine), self.points
        if points is not None:
            own = self.grid.resized(self.halves.to_fixed.shape[2:])
            voxels = self.halves.to_fixed.new_tensor(apply_affine(np.linalg.inv(own.affine), points).T)[None]
            points = apply_affine(back @ own.affine, (voxels + self.halves.joined(voxels))[0].t().cpu().numpy())
        return Deformed(self.halves.swapped(), self.grid.moved(back), points, self.findings)


@dataclass(frozen=True)
class Deformation:
    """The steps after pre-alignment. `RegistrationPipeline` describes the parts."""

    refinement: Refinement | None
    restraint: Restraint | None
    finer: FinerGrid | None
    focus: OrganFocus | None
    symmetric: bool
    stiffness: float = 1.0
    on_step: Callable[[], object] = lambda: None

    def __call__(self, working: WorkingPair) -> Deformed:
        """The network's field, refined."""
        first = self.by_network(working)
        return self.refined(working, first, first.halves.each(torch.zeros_like))

    def by_network(self, working: WorkingPair) -> Deformed:
        """The network's field alone."""
        halves, (_, points, _, disagreement) = self._meet(working)
        if self.stiffness > 1:
            halves = halves.each(lambda half: smooth(half, 2 * (self.stiffness ** (1 / 3) - 1)))
        self.on_step()
        places = None if points is None else apply_affine(working.grid.affine, points[0].t().cpu().numpy())
        findings = {"disagreement": None if disagreement is None else float(disagreement)}
        return Deformed(halves, working.grid, places, findings)

    def refined(self, working: WorkingPair, first: Deformed, start: Halves) -> Deformed:
        """From a `first` field over the working grid's extent. Its stiff rival begins at `start`."""
        halves, findings = first.halves, first.findings | {"voxel_mm": float(working.grid.spacing.mean())}
        if self.refinement is None:
            return Deformed(halves, working.grid, first.points, findings)

        def improved(stages: Refinement, halves: Halves, features: Sequence[Pyramid]) -> Halves:
            return stages.improve(halves, features, working.masks, self.symmetric, held, self.on_step)

        (coarse, fine), held = self.refinement.stiffened(self.stiffness).split(), Held()
        halves = improved(coarse, halves, working.features)
        if self.restraint:
            halves, held, trust, detail = self.restraint(halves, start, working, self.symmetric, self.stiffness)
            findings |= {"detail": detail, "freedom": held.share(working.masks)}
            working.scale_organs(trust)
        halves = improved(fine, halves, working.features)
        if self.finer and (grid := self.finer.grid(working)):
            working = working.on(grid)
            features = working.described(self.finer.features)
            halves = improved(self.finer.refinement.stiffened(self.stiffness), halves, features)
        return Deformed(halves, working.grid, first.points, findings)

    def _meet(self, working: WorkingPair) -> tuple[Halves, Match]:
        network, features = working.network, working.features if self.refinement and self.focus is None else ()
        half = working.grid.resized(shrunk_shape(working.grid.shape, 2))
        with mixed_precision(working.pair.device):
            if self.focus:
                box = working.on(self.focus.box(working.volumes[0]))
                match = Match(self.focus.extend(network.match(box.pair, box.masks, box.organs).field, box.grid, half))
            elif self.symmetric:
                return network.meet(working.pair, working.masks, working.organs, features)
            else:
                match = network.match(working.pair, working.masks, working.organs, features)
        return self.halves(match.field), match

    def halves(self, field: Tensor) -> Halves:
        """Of a `(1, 3, I, J, K)` field in voxels, fixed to moving, in the form that these steps go on with."""
        return Halves.split(field) if self.symmetric else Halves.one_sided(field)
