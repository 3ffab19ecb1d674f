"""Fields as transformations. All are `(B, 3, I, J, K)` in voxels of one grid, and take x to `x + u(x)`."""

from __future__ import annotations

from torch import Tensor

from monai_ext.fields.sampling import warp


def compose(first: Tensor, second: Tensor) -> Tensor:
    """Return the field that warps an image like `first` and then `second`: `second(x) + first(x + second(x))`."""
    return second + warp(first, second)


def integrate(velocity: Tensor, steps: int = 7) -> Tensor:
    """Return the displacement after flowing along a stationary velocity for unit time, by scaling and squaring."""
    field = velocity / 2**steps
    for _ in range(steps):
        field = compose(field, field)
    return field
