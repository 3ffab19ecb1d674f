"""Refining on a finer grid, for scans that hold more than the working grid can."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import nn

from monai_ext.fields import shrunk_shape
from monai_ext.geometry import Grid
from monai_ext.inferers.refinement import Refinement
from monai_ext.inferers.working_pair import WorkingPair


@dataclass(frozen=True)
class FinerGrid:
    """The last refinement, whose work grows with the scans.

    Attributes:
        features: cheap ones, since there are many voxels. They need scans of one contrast; others go without this step.
        refinement: its lengths are in voxels of this grid.
        max_voxels: bounds time and memory.
        oversampling: how many times as many voxels as the scans have, at most.
        least_gain: it is left out unless it has this many times the voxels of the working grid.
    """

    features: nn.Module
    refinement: Refinement
    max_voxels: int = 4_000_000
    oversampling: float = 1.0
    least_gain: float = 1.5

    def grid(self, working: WorkingPair) -> Grid | None:
        """Over the same extent as the working grid, if that is worth it."""
        scans, coarse = [volume.grid for volume in working.volumes], working.grid
        voxel = min(scan.volume / np.prod(scan.shape) for scan in scans) / self.oversampling
        gain = min(coarse.volume / voxel, self.max_voxels) / np.prod(coarse.shape)
        if gain < self.least_gain:
            return None
        return coarse.resized(shrunk_shape(coarse.shape, gain ** (-1 / 3)))
