"""Finding a network's organs in a pair of scans."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from monai_ext.fields.device import mixed_precision
from monai_ext.geometry import Volume, WorkingGrid
from monai_ext.geometry.affines import nearest_rigid
from monai_ext.inferers.focus import largest_organ
from monai_ext.networks import RegistrationNet
from monai_ext.results.evidence import Evidence
from monai_ext.results.organs import confidence

_WHOLE_BODY_VOXELS = 8_000_000


@dataclass(frozen=True)
class OrganFinder:
    """Runs a network's `anatomy` on whole scans.

    Attributes:
        network: one without an `anatomy` finds nothing.
        spacing: the voxel size in millimeters at which it was trained.
        only_largest: keep one connected organ.
    """

    network: RegistrationNet
    spacing: float | None
    only_largest: bool

    def __call__(self, whole: Volume, pose: np.ndarray | None = None) -> Volume | None:
        """The organs of a volume, where its header places it. The network sees it after the 4x4 `pose`, if given."""
        if self.network.anatomy is None:
            return None
        posed = whole if pose is None else whole.moved(pose)
        grid = WorkingGrid(_WHOLE_BODY_VOXELS, spacing=self.spacing)(posed, posed)
        image, known = posed.resampled(grid)
        with mixed_precision(image.device):
            [organs] = self.network.find_organs(image, known)
        organs = largest_organ(organs) if self.only_largest else organs
        found = Volume(organs.contiguous(memory_format=torch.channels_last_3d), known, grid)
        return found if pose is None else found.moved(np.linalg.inv(pose))

    def in_pair(self, fixed: Volume, moving: Volume, affine: np.ndarray, evidence: Evidence) -> list[Volume | None]:
        """If a header was overruled, either scan may be the odd one: the network tells by which pose it is surer of."""
        organs = [self(fixed), self(moving)]
        if self.network.anatomy is None or not (evidence.is_turned or evidence.is_resized):
            return organs
        pose = nearest_rigid(affine, fixed.grid.center)
        pose[:3, :3] *= evidence.size if evidence.is_resized else 1
        if confidence(organs[0]) >= confidence(organs[1]):
            return [organs[0], max(organs[1], self(moving, np.linalg.inv(pose)), key=confidence)]
        return [max(organs[0], self(fixed, pose), key=confidence), organs[1]]
