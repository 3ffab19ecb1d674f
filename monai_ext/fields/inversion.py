"""Finding where a field's positions come from, however large its affine part."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields.device import full_precision
from monai_ext.fields.sampling import sample, voxel_grid

_TOLERANCE, _MAX_STEPS = 0.01, 40


def invert(field: Tensor, iterations: int = _MAX_STEPS) -> Tensor:
    """Return `v` with `v(x) + field(x + v(x)) = 0`; both are `(B, 3, I, J, K)` in voxels of one grid.

    The gradient is that of the solution itself, not of the way to it.
    """
    targets = (
        voxel_grid(field.shape[2:], field.device)[0].flatten(1).to(torch.promote_types(field.dtype, torch.float32))
    )
    with full_precision(field):
        solvers = [FieldSolver(one.to(targets.dtype)) for one in field.split(1)]
        places = [solver.polish(solver.solve(targets, steps=iterations), targets) for solver in solvers]
    return (torch.stack(places) - targets).view(field.shape)


class FieldSolver:
    """Solves `x + field(x) = y` for x. Beyond its edge, the field continues by its affine part.

    Args:
        field: `(1, 3, I, J, K)` in voxels.

    Attributes:
        affine: `(3, 4)`: the least-squares fit to `x + field(x)`, in voxels.
    """

    def __init__(self, field: Tensor) -> None:
        self.field = field
        self._last = field.new_tensor(field.shape[2:])[:, None] - 1
        places = voxel_grid((16, 16, 16), field.device)[0].flatten(1) / 15 * self._last
        inputs = torch.cat([places, torch.ones_like(places[:1])]).double()
        self.affine = ((places + sample(field, places[None])[0]).double() @ torch.linalg.pinv(inputs)).to(field.dtype)
        self._linear_inverse = torch.linalg.pinv(self.affine[:, :3].detach())

    def forward(self, places: Tensor) -> Tensor:
        """Return `x + field(x)` for `(3, N)` voxel positions."""
        inside = places.clamp(min=0).minimum(self._last)
        return inside + sample(self.field, inside[None])[0] + self.affine[:, :3] @ (places - inside)

    @torch.no_grad()
    def solve(self, targets: Tensor, start: Tensor | None = None, steps: int = _MAX_STEPS) -> Tensor:
        """Return the `(3, N)` voxel positions that go to `targets`, improving on `start` if that is given.

        Each point takes Newton's steps, within a reach that shrinks when a step fails, until it has arrived.
        """
        best = self._linear_inverse @ (targets - self.affine[:, 3:]) if start is None else start.clone()
        error = self.forward(best) - targets
        active = (error.square().sum(0) > _TOLERANCE**2).nonzero()[:, 0]
        places, error = best[:, active], error[:, active]
        least, reach = error.square().sum(0), torch.full_like(error[0], 2.0)
        for _ in range(steps):
            if not len(active):
                break
            step = -(self._inverse_slopes(places, error + targets[:, active], reach.clamp(max=1) / 4) * error).sum(1)
            places = places + step * (reach / step.square().sum(0).sqrt().clamp(min=1e-9)).clamp(max=1)
            # A step that fails is taken all the same: the way to the answer can lead uphill.
            earlier, error = error.square().sum(0), self.forward(places) - targets[:, active]
            distance = error.square().sum(0)
            reach = torch.where(distance < earlier, 1.3 * reach, 0.5 * reach).clamp(0.05, 4)
            best[:, active] = torch.where(distance < least, places, best[:, active])
            going = (distance > _TOLERANCE**2).nonzero()[:, 0]
            least = least.minimum(distance)[going]
            active, places, error, reach = active[going], places[:, going], error[:, going], reach[going]
        return best

    def polish(self, places: Tensor, targets: Tensor) -> Tensor:
        """Two more short steps from what `solve` gave. Through the last, gradients reach the field."""
        return self._short_step(self._short_step(places, targets).detach(), targets)

    def _short_step(self, places: Tensor, targets: Tensor) -> Tensor:
        reached = self.forward(places)
        slopes = self._inverse_slopes(places, reached.detach(), torch.finfo(places.dtype).eps ** (1 / 3))
        return places - (slopes * (reached - targets)).sum(1).clamp(-0.5, 0.5)

    @torch.no_grad()
    def _inverse_slopes(self, places: Tensor, reached: Tensor, width: Tensor | float) -> Tensor:
        """Return `(3, 3, N)`, the Jacobian's inverse by Cramer's rule, with slopes over `width` voxels."""
        axes = torch.eye(3, device=places.device)[:, :, None]
        i, j, k = ((self.forward(places + axis * width) - reached) / width for axis in axes)
        rows = torch.stack([torch.linalg.cross(a, b, dim=0) for a, b in ((j, k), (k, i), (i, j))])
        return rows / (rows[0] * i).sum(0).clamp(min=1e-3)
