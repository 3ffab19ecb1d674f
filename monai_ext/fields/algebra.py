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


def invert(field: Tensor, iterations: int = 30) -> Tensor:
    """Return `v` with `v(x) + field(x + v(x)) = 0`, the field of the opposite direction.

    The iteration takes half steps, so it converges where the field stretches less than fourfold.
    """
    inverse = -field
    for _ in range(iterations):
        inverse = inverse - 0.5 * compose(field, inverse)
    return inverse
