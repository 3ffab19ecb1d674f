"""A scan and its labels on one grid, as training sees them."""

from typing import NamedTuple

from torch import Tensor

UNLABELED = 255
"""The class of voxels about which nothing is known, such as those outside the scan."""


class View(NamedTuple):
    """An image in [0, 1], the mask of where it holds data, and each voxel's class; all `(1, 1, I, J, K)`."""

    image: Tensor
    mask: Tensor
    classes: Tensor
