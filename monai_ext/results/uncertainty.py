"""The error to expect at each place."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields import shrunk_shape, smooth
from monai_ext.geometry import Grid
from monai_ext.networks import CostVolume, GridPoints
from monai_ext.networks.mean_field import floored_softmax
from monai_ext.results.warped_pair import WarpedPair

_POINT_SPACING, _RADIUS = 2.0, 2
_POOLING, _TEMPERATURE = 1.0, 0.04


@torch.no_grad()
def error_map(pair: WarpedPair) -> tuple[Tensor, Grid]:
    """Return `(1, 1, I, J, K)` millimeters on a coarse grid, and that grid.

    The search is run once more, between the fixed and the warped scan. A point's value is the root mean square of its
    displacement distribution: large where another place fits better, or where many fit alike.
    """
    fixed, warped, masks = pair.structure(1)
    points, search = GridPoints(_POINT_SPACING), CostVolume(_RADIUS).to(fixed.device)
    lattice = shrunk_shape(pair.grid.shape, _POINT_SPACING)
    costs = search(fixed, warped, points(masks, fixed, warped).positions, masks)
    costs = smooth(costs[0].t().unflatten(1, lattice), _POOLING).movedim(0, -1)
    spread = floored_softmax(costs / -_TEMPERATURE) @ search.displacements.square().sum(0)
    return (spread.sqrt() * float(pair.grid.spacing.mean()))[None, None], pair.grid.resized(lattice)
