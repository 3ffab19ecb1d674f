"""The steps that every bundle runs on a pair of scans."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from monai_ext.data import read_scan
from monai_ext.errors import InputError
from monai_ext.inferers.refinement import Refinement
from monai_ext.networks import ProbabilisticRegistrationNet
from monai_ext.registration import Registration
from monai_ext.transforms import PreAlignment, Volume, WorkingGrid, match_intensities


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, checked to work; by default CUDA if there is one, otherwise the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name}: not available here; use cpu, or cuda where there is a GPU") from error
    return torch.device(name)


class RegistrationPipeline:
    """Read, pre-align, resample to the working grid, run the network, refine.

    Args:
        network: gives the first field, and the features that the refinement matches.
        pre_alignment: finds the affine part.
        working_grid: chooses the grid for the network and the refinement.
        refinement: improves the network's field.
        device: where all of it runs; by default CUDA if there is one.
        progress: show a bar on stderr once a pair has taken two seconds.
    """

    def __init__(
        self,
        network: ProbabilisticRegistrationNet,
        pre_alignment: PreAlignment,
        working_grid: WorkingGrid,
        refinement: Refinement,
        device: str | torch.device | None = None,
        progress: bool = True,
    ) -> None:
        self.device = choose_device(device)
        self.network = network.to(self.device).eval()
        self.pre_alignment = pre_alignment
        self.working_grid = working_grid
        self.refinement = refinement
        self.progress = progress

    def progress_bar(self, title: str, steps: int) -> tqdm:
        return tqdm(desc=title, total=steps, delay=2, leave=False, disable=not self.progress)

    @torch.no_grad()
    def __call__(self, fixed: Any, moving: Any, fixed_mask: Any = None, moving_mask: Any = None) -> Registration:
        """Register two images; each argument is anything that `read_scan` accepts."""
        with self.progress_bar("Registering", 3 + self.refinement.iterations) as bar:
            fixed, moving = read_scan(fixed, "fixed image"), read_scan(moving, "moving image")
            fixed_volume, moving_volume = (
                Volume.from_scan(scan, None if mask is None else read_scan(mask, f"{role} mask"), self.device)
                for scan, mask, role in ((fixed, fixed_mask, "fixed"), (moving, moving_mask, "moving"))
            )
            bar.update()

            affine = self.pre_alignment(fixed_volume, moving_volume)
            grid = self.working_grid(fixed_volume, moving_volume.moved(np.linalg.inv(affine)))
            sides = fixed_volume.resampled(grid), moving_volume.resampled(grid.moved(affine))
            pair, masks = (torch.cat(parts, dim=1) for parts in zip(*sides, strict=True))
            pair = match_intensities(pair, masks)
            bar.update()

            features = self.network.extract_features(pair, masks)
            field = self.network.match(pair, *features, masks)
            bar.update()

            field = self.refinement(field, *features, masks, on_step=bar.update)
            return Registration.from_working_grid(fixed, moving, affine, field, grid)
