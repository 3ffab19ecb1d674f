"""Running a network on a box around one organ."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy import ndimage
from torch import Tensor

from monai_ext.fields import map_vectors, sample
from monai_ext.geometry import Grid, Volume


class OrganFocus:
    """The box that a network was trained on, placed on the organ that it finds in the fixed scan.

    Args:
        shape: the box's size in voxels.
        spacing: their size in millimeters.
        fade: beyond the box, the field fades to zero over about this many millimeters.
    """

    def __init__(self, shape: Sequence[int], spacing: float, fade: float = 20.0) -> None:
        self.shape = tuple(shape)
        self.spacing = spacing
        self.fade = fade

    def box(self, fixed: Volume) -> Grid:
        """Centered on the organs found in `fixed` or, if there are none, on the scan."""
        center = fixed.grid.center
        if fixed.organs is not None and (found := fixed.organs.image[0].sum(0).cpu().numpy() > 0.5).any():
            center = apply_affine(fixed.organs.grid.affine, ndimage.center_of_mass(found))
        return fixed.grid.box_around(center, self.shape, self.spacing)

    def extend(self, field: Tensor, box: Grid, grid: Grid) -> Tensor:
        """Carry a `(1, 3, *box.shape)` field in voxels of `box` to `grid`, in its voxels."""
        positions = grid.positions_in(box, field.device)
        beyond = [(positions[:, axis] - positions[:, axis].clamp(0, size - 1)) for axis, size in enumerate(box.shape)]
        weight = torch.exp(
            torch.stack(beyond, dim=1).square().sum(1, keepdim=True) * -((self.spacing / self.fade) ** 2)
        )
        return sample(map_vectors(field.new_tensor(box.index_map(grid)), field), positions) * weight


def largest_organ(organs: Tensor) -> Tensor:
    """Keep, of `(1, C, I, J, K)` organ probabilities, only the likeliest connected body and its rim."""
    anywhere = organs[0].sum(0).cpu().numpy()
    bodies, count = ndimage.label(anywhere > 0.5)
    if not count:
        return organs
    evidence = np.bincount(bodies.ravel(), (anywhere**4).ravel())[1:]
    kept = ndimage.maximum_filter(bodies == 1 + evidence.argmax(), 5)
    return organs * torch.from_numpy(kept).to(organs.device)
