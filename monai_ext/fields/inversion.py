"""Finding where a field's positions come from, however large its affine part."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_ext.fields.sampling import sample, voxel_grid

_TOLERANCE, _MAX_STEPS = 0.005, 50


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
        self.affine = ((places + sample(field, places[None])[0]).double() @ torch.linalg.pinv(inputs)).float()
        self._linear_inverse = torch.linalg.pinv(self.affine[:, :3])

    def forward(self, places: Tensor) -> Tensor:
        """Return `x + field(x)` for `(3, N)` voxel positions."""
        inside = places.clamp(min=0).minimum(self._last)
        return inside + sample(self.field, inside[None])[0] + self.affine[:, :3] @ (places - inside)

    def solve(self, targets: Tensor, start: Tensor | None = None) -> Tensor:
        """Return the `(3, N)` voxel positions that go to `targets`, improving on `start` if that is given.

        Each point takes Broyden's steps with its own estimate of the inverse Jacobian, until it has arrived.
        """
        best = self._linear_inverse @ (targets - self.affine[:, 3:]) if start is None else start.clone()
        error = self.forward(best) - targets
        active = (error.square().sum(0) > _TOLERANCE**2).nonzero()[:, 0]
        error, inverse = error[:, active], self._linear_inverse[:, :, None].repeat(1, 1, len(active))
        reach = torch.full_like(error[0], 4.0)
        for _ in range(_MAX_STEPS):
            if not len(active):
                break
            step = -(inverse * error).sum(1)
            length = step.square().sum(0).sqrt()
            step *= (reach / length.clamp(min=1e-9)).clamp(max=1)
            tried = self.forward(best[:, active] + step) - targets[:, active]
            change = tried - error
            inverse += (step - (inverse * change).sum(1))[:, None] * (change / (change.square().sum(0) + 1e-12))
            is_better = tried.square().sum(0) < error.square().sum(0)
            best[:, active] += step * is_better
            error = torch.where(is_better, tried, error)
            reach = torch.where(is_better, 2 * reach, (reach.minimum(length) / 2).clamp(min=0.02))
            going = (error.square().sum(0) > _TOLERANCE**2).nonzero()[:, 0]
            active, error, inverse, reach = active[going], error[:, going], inverse[..., going], reach[going]
        return best
