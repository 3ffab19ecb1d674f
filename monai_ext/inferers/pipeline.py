"""The steps that every bundle runs on a pair of scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import shrunk_shape
from monai_ext.fields.device import choose_device
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan, SpatialTransform, Volume, WorkingGrid
from monai_ext.geometry.air import is_ct
from monai_ext.inferers.candidates import goes_second
from monai_ext.inferers.close_up import CloseUp
from monai_ext.inferers.deformation import Deformation, Deformed
from monai_ext.inferers.finer import FinerGrid
from monai_ext.inferers.focus import OrganFocus
from monai_ext.inferers.organs import OrganFinder
from monai_ext.inferers.pre_alignment import PreAlignment
from monai_ext.inferers.preparation import prepare_volume
from monai_ext.inferers.refinement import Refinement
from monai_ext.inferers.restraint import Restraint
from monai_ext.inferers.start import Start
from monai_ext.inferers.steering import Steering
from monai_ext.inferers.working_pair import WorkingPair
from monai_ext.io import Displacement, read_scan
from monai_ext.networks import RegistrationNet
from monai_ext.options import check_values
from monai_ext.results import Registration
from monai_ext.results.evidence import Evidence
from monai_ext.results.organs import is_recognized
from monai_ext.terminal import progress_bar

_USUAL_RESTRAINT = Restraint()


class RegistrationPipeline:
    """Read, choose a start among candidates, run the network, refine as far as the evidence allows.

    Args:
        network: gives the first field, and the features that the refinement matches.
        pre_alignment: finds the affine part; with `None`, the headers alone place the scans.
        working_grid: chooses the grid for the network and the refinement.
        refinement: improves the network's field; `None` leaves it as it is.
        device: where all of it runs; by default CUDA if there is one.
        progress: show a bar on a terminal once a pair has taken two seconds.
        window: the values that become 0 and 1, such as Hounsfield units; by default each scan's percentiles.
        anatomy_spacing: the voxel size in millimeters at which the network's `anatomy` was trained.
        focus: runs the network on a box around one organ, instead of on the working grid.
        restraint: chooses the stiffness for each pair and place; with `None`, the refinement is always free.
        finer: goes on refining on a finer grid.
        symmetric: register midway between the scans, so that swapping them gives the inverse. Otherwise the fixed scan
            is favored, which overlaps its organs a little better.
    """

    def __init__(
        self,
        network: RegistrationNet,
        pre_alignment: PreAlignment | None,
        working_grid: WorkingGrid,
        refinement: Refinement | None,
        device: str | torch.device | None = None,
        progress: bool = True,
        window: Sequence[float] | None = None,
        anatomy_spacing: float | None = None,
        focus: OrganFocus | None = None,
        restraint: Restraint | None = _USUAL_RESTRAINT,
        finer: FinerGrid | None = None,
        symmetric: bool = False,
    ) -> None:
        self.device = choose_device(device)
        self.network = network.to(self.device).eval()
        self.pre_alignment = pre_alignment
        self.working_grid = working_grid
        self.refinement = refinement
        self.progress = progress
        self.window = window
        self.focus = focus
        self.close_up = CloseUp()
        self.organs = OrganFinder(self.network, anatomy_spacing, only_largest=focus is not None)
        self.deformation = Deformation(refinement, restraint, finer, focus, symmetric)

    @torch.no_grad()
    def __call__(
        self,
        fixed: Any,
        moving: Any,
        fixed_mask: Any = None,
        moving_mask: Any = None,
        steering: Steering | None = None,
        stop_after: str | None = None,
        initial: Any = None,
        stiffness: float = 1.0,
    ) -> Registration:
        """Register two images; each is anything that `read_scan` accepts. The rest is as for `Registrar`."""
        check_values(stop_after=stop_after, stiffness=stiffness)
        if stop_after and steering and steering.channels:
            raise InputError("further channels drive the deformation, which --stop_after leaves out")
        steering, steps = steering or Steering(), 3 + (self.refinement.iterations if self.refinement else 0)
        with progress_bar("Registering", self.progress, total=steps) as bar:
            fixed, moving = read_scan(fixed, "fixed image"), read_scan(moving, "moving image")
            start = None if initial is None else Start.read(initial, fixed, moving)
            volumes, affine, evidence = self._align((fixed, moving), (fixed_mask, moving_mask), start)
            bar.update()
            # Organs that are not really there would mislead every step.
            is_trusted = all(is_recognized(volume.organs) for volume in volumes)
            trusted = steering.with_channels([one if is_trusted else _without_organs(one) for one in volumes])
            labeled = steering.labeled(trusted)
            fit = self.pre_alignment or PreAlignment()
            follows_organs = steering.labels or (is_trusted and volumes[0].organs and not evidence.is_clear)
            if follows_organs and self.pre_alignment and not start:
                affine = fit.by_organs(labeled[0], labeled[1], affine)
            if stop_after:
                affine = steering.aligned(fit.polish(labeled[0], labeled[1], affine, stop_after == "rigid"), stop_after)
                return Registration(fixed, moving, Displacement(None, fixed.grid, affine), volumes, None, evidence)
            affine = affine if start else steering.aligned(affine, None)
            bar.update()

            deformation = replace(self.deformation, stiffness=stiffness, on_step=bar.update)
            by_images = evidence.same_contrast and not steering.labels
            if not by_images:
                deformation = replace(deformation, finer=None)
            if steering.labels or steering.landmarks or (start and start.transform.vectors is not None):
                field, grid, result = self._deform_as_told(
                    deformation, trusted, labeled, affine, evidence, start, steering
                )
            else:
                field, grid, result = self._deform(deformation, trusted, affine, evidence)
            displacement = Displacement.from_parts(affine, field, grid, fixed.grid)
            if not start:  # The start holds no more of the affine part than the deformation needed.
                rest = SpatialTransform(field.cpu(), grid).nearest_affine()
                displacement = replace(displacement, matrix=affine @ rest.matrix)
            points = None if result.points is None else apply_affine(RAS_TO_LPS, result.points)
            evidence = replace(evidence, **result.findings)
            close_up = partial(self.close_up, fixed, moving, displacement) if by_images else None
            return Registration(fixed, moving, displacement, volumes, points, evidence, close_up)

    @torch.no_grad()
    def judge(self, fixed: Scan, moving: Scan, masks: Sequence[Any], displacement: Displacement) -> Registration:
        """Another tool's transform on the fixed scan's grid, with what this bundle needs for a verdict on it."""
        start = Start(displacement, displacement.nearest_affine().matrix)
        volumes, _, evidence = self._align((fixed, moving), masks, start)
        if np.array_equal(displacement.matrix, np.eye(4)):  # A field from a file does not state its affine part.
            displacement = replace(displacement, matrix=start.matrix)
        return Registration(fixed, moving, displacement, volumes, None, evidence)

    def _align(
        self, scans: Sequence[Scan], masks: Sequence[Any], start: Start | None
    ) -> tuple[tuple[Volume, Volume], np.ndarray, Evidence]:
        """Return the scans as this bundle sees them, the 4x4 start in RAS millimeters, and the evidence for it."""
        masks = [
            mask if mask is None else read_scan(mask, f"{role} mask")
            for mask, role in zip(masks, ("fixed", "moving"), strict=True)
        ]
        volumes = [
            prepare_volume(scan, mask, self.device, self.window) for scan, mask in zip(scans, masks, strict=True)
        ]
        contest = (self.pre_alignment or PreAlignment()).contest(*volumes)
        if self.pre_alignment and not start:
            affine, evidence = contest.decide()
        else:
            affine = start.matrix if start else np.eye(4)
            evidence = contest.judge(affine)
        if evidence.is_clear and is_ct(scans[0].array) != is_ct(scans[1].array):
            # One subject in two modalities: edges can agree in their sign, as PET's do with CT's, and yet lie apart.
            evidence = replace(evidence, same_contrast=False)
        if self.network.anatomy is not None:
            # Organs are recognized by their surroundings, which a mask would hide.
            wholes = [
                volume if mask is None else prepare_volume(scan, None, self.device, self.window)
                for scan, mask, volume in zip(scans, masks, volumes, strict=True)
            ]
            organs = self.organs.in_pair(wholes[0], wholes[1], affine, evidence)
            volumes = [replace(volume, organs=own) for volume, own in zip(volumes, organs, strict=True)]
        fixed, moving = (volume.without_fill() if evidence.without_fill else volume for volume in volumes)
        return (fixed, moving), affine, evidence

    def _working(self, volumes: Sequence[Volume], affine: np.ndarray, evidence: Evidence) -> WorkingPair:
        volumes = volumes[0], volumes[1].moved(np.linalg.inv(affine))
        return WorkingPair(volumes, self.working_grid(*volumes), self.network, evidence)

    def _deform(
        self, deformation: Deformation, volumes: Sequence[Volume], affine: np.ndarray, evidence: Evidence
    ) -> tuple[Tensor, Grid, Deformed]:
        """Symmetric work is done in the larger scan's space, whichever is fixed."""
        if not (deformation.symmetric and goes_second(volumes[1], volumes[0])):
            result = deformation(self._working(volumes, affine, evidence))
            return *result.field(), result
        result = deformation(self._working(volumes[::-1], np.linalg.inv(affine), evidence)).reversed(affine)
        return *result.field(self.working_grid(volumes[0], volumes[1].moved(np.linalg.inv(affine)))), result

    def _deform_as_told(
        self,
        deformation: Deformation,
        volumes: Sequence[Volume],
        labeled: Sequence[Volume],
        affine: np.ndarray,
        evidence: Evidence,
        start: Start | None,
        steering: Steering,
    ) -> tuple[Tensor, Grid, Deformed]:
        """From the user's field, or toward the user's labels and landmarks, which need not earn anything."""
        working = self._working(volumes, affine, evidence)
        grid, points = working.grid.resized(shrunk_shape(working.grid.shape, 2)), None
        if start and start.transform.vectors is not None:
            field = start.deformation(grid).to(self.device)
        else:
            first = deformation.by_network(working)
            (field, grid), points = first.field(), first.points
        halves = deformation.halves(steering.pulled(field, grid, affine))
        if steering.labels and self.refinement:
            labeled = labeled[0], labeled[1].moved(np.linalg.inv(affine))
            longer, working.features = steering.with_labels(self.refinement, working.features, labeled, working.grid)
            deformation = replace(deformation, refinement=longer, restraint=None)
        result = deformation.refined(working, Deformed(halves, working.grid, points, {}), halves)
        field, grid = result.field()
        return steering.pulled(field, grid, affine), grid, result


def _without_organs(volume: Volume) -> Volume:
    return replace(volume, organs=volume.organs and replace(volume.organs, image=volume.organs.image * 0))
