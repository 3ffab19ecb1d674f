"""The steps that every bundle runs on a pair of scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields.device import choose_device, mixed_precision
from monai_ext.fields.pyramid import Pyramid
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan, Volume, WorkingGrid
from monai_ext.inferers.contrast import match_intensities
from monai_ext.inferers.focus import OrganFocus, largest_organ
from monai_ext.inferers.pre_alignment import PreAlignment
from monai_ext.inferers.preparation import prepare_volume
from monai_ext.inferers.refinement import Refinement
from monai_ext.inferers.start import Start
from monai_ext.inferers.steering import Steering
from monai_ext.io import Displacement, read_scan
from monai_ext.networks import RegistrationNet
from monai_ext.results import Registration
from monai_ext.results.organs import is_recognized
from monai_ext.terminal import progress_bar

_WHOLE_BODY_VOXELS = 8_000_000


class RegistrationPipeline:
    """Read, pre-align, resample to the working grid, run the network, refine.

    Args:
        network: gives the first field, and the features that the refinement matches.
        pre_alignment: finds the affine part; with `None`, the headers alone place the scans.
        working_grid: chooses the grid for the network and the refinement.
        refinement: improves the network's field; `None` leaves it as it is.
        device: where all of it runs; by default CUDA if there is one.
        progress: show a bar on stderr once a pair has taken two seconds.
        window: the values that become 0 and 1, such as Hounsfield units; by default each scan's percentiles.
        anatomy_spacing: the voxel size in millimeters at which the network's `anatomy` was trained.
        focus: runs the network on a box around one organ, instead of on the working grid.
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
    ) -> None:
        self.device = choose_device(device)
        self.network = network.to(self.device).eval()
        self.pre_alignment = pre_alignment
        self.working_grid = working_grid
        self.refinement = refinement
        self.progress = progress
        self.window = window
        self.anatomy_grid = WorkingGrid(_WHOLE_BODY_VOXELS, spacing=anatomy_spacing)
        self.focus = focus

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
    ) -> Registration:
        """Register two images; each is anything that `read_scan` accepts. The rest is as for `Registrar`."""
        if stop_after not in (None, "rigid", "affine"):
            raise InputError(f"--stop_after must be rigid or affine, got {stop_after!r}")
        steering, steps = steering or Steering(), 3 + (self.refinement.iterations if self.refinement else 0)
        with progress_bar("Registering", self.progress, total=steps) as bar:
            fixed, moving = read_scan(fixed, "fixed image"), read_scan(moving, "moving image")
            start = None if initial is None else Start.read(initial, fixed, moving)
            volumes = self.prepare(fixed, fixed_mask, "fixed"), self.prepare(moving, moving_mask, "moving")
            # Organs that are not really there would mislead every step.
            recognized = all(is_recognized(volume.organs) for volume in volumes)
            trusted = [volume if recognized else _without_organs(volume) for volume in volumes]
            labeled = steering.labeled(trusted)
            bar.update()

            affine = start.matrix if start else self.pre_alignment(*labeled) if self.pre_alignment else np.eye(4)
            if stop_after:
                fit = self.pre_alignment or PreAlignment()
                affine = steering.aligned(fit.polish(labeled[0], labeled[1], affine, stop_after == "rigid"), stop_after)
                return Registration(fixed, moving, Displacement(None, fixed.grid, affine), volumes)
            affine = affine if start else steering.aligned(affine, None)
            bar.update()

            field, grid, points = self._deform(trusted, labeled, affine, start, steering, bar.update)
            return Registration(
                fixed, moving, Displacement.from_parts(affine, field, grid, fixed.grid), volumes, points
            )

    @torch.no_grad()
    def prepare(self, scan: Scan, mask: Any = None, role: str = "image") -> Volume:
        """A scan as this bundle sees it, with the organs that its network finds."""
        mask = None if mask is None else read_scan(mask, f"{role} mask")
        volume = prepare_volume(scan, mask, self.device, self.window)
        if self.network.anatomy is None:
            return volume
        # Organs are recognized by their surroundings, which a mask would hide.
        whole = volume if mask is None else prepare_volume(scan, None, self.device, self.window)
        grid = self.anatomy_grid(whole, whole)
        image, known = whole.resampled(grid)
        with mixed_precision(self.device):
            [organs] = self.network.find_organs(image, known)
        organs = largest_organ(organs) if self.focus else organs
        return replace(volume, organs=Volume(organs.contiguous(memory_format=torch.channels_last_3d), known, grid))

    def _deform(
        self,
        volumes: Sequence[Volume],
        labeled: Sequence[Volume],
        affine: np.ndarray,
        start: Start | None,
        steering: Steering,
        on_step: Callable[[], object],
    ) -> tuple[Tensor, Grid, np.ndarray | None]:
        """Return the field, in voxels of the working grid; that grid; and any driving points in LPS millimeters."""
        volumes, labeled = ([fixed, moving.moved(np.linalg.inv(affine))] for fixed, moving in (volumes, labeled))
        grid = self.working_grid(*volumes)
        pair, masks, organs = _stack(volumes, grid)
        with mixed_precision(self.device):
            features = (
                [Pyramid(own) for own in self.network.extract_features(pair, masks, organs)] if self.refinement else []
            )
            if start and start.transform.vectors is not None:
                field, points = start.deformation(grid).to(self.device), None
            elif self.focus is None:
                field, points, _ = self.network.match(pair, masks, organs, features)
            else:
                box = self.focus.box(volumes[0])
                field, points = self.focus.extend(self.network.match(*_stack(volumes, box)).field, box, grid), None
        on_step()

        field = steering.pulled(field, grid, affine)
        if self.refinement:
            refinement, features = steering.with_labels(self.refinement, features, labeled, grid)
            field = steering.pulled(refinement(field, features[0], features[1], masks, on_step=on_step), grid, affine)
        places = None if points is None else apply_affine(RAS_TO_LPS @ grid.affine, points[0].t().cpu().numpy())
        return field, grid, places


def _without_organs(volume: Volume) -> Volume:
    return replace(volume, organs=volume.organs and replace(volume.organs, image=volume.organs.image * 0))


def _stack(volumes: Sequence[Volume], grid: Grid) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The pair, its masks and its organs on one grid, as a network takes them."""
    pair, masks = (torch.cat(parts, dim=1) for parts in zip(*(one.resampled(grid) for one in volumes), strict=True))
    return match_intensities(pair, masks), masks, [one.organs.resampled(grid)[0] for one in volumes if one.organs]
