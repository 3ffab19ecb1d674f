"""Step 4: regularization, by mean-field inference on the graph of driving points."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from monai_ext.fields.device import full_precision
from monai_ext.networks.points import DrivingPoints


class MeanFieldMRF(nn.Module):
    """Mean field for equation S7 of Joutard et al. (2022), whose energy is

        sum_p cost_p(d_p) / temperature + coupling * sum_p sum_{n in neighbors(p)} w_pn |d_p - d_n|^2

    with `w_pn = exp(-|p - n|^2 / (2 sigma^2))`. The pair term is quadratic, so a neighbor's message depends on its mean
    displacement alone, and a round needs no table over pairs of candidates.

    Args:
        coupling: in the first round and in the last, per voxel squared. A rise lets points explore, then agree.
        rounds: how many times all points are updated.
        sigma: the reach of an edge, in voxels.
        temperature: the cost difference that makes a candidate e times less likely.
        learnable: training scales the coupling, sigma and temperature.
    """

    def __init__(
        self,
        coupling: tuple[float, float] = (0.003, 0.3),
        rounds: int = 8,
        sigma: float = 2.0,
        temperature: float = 0.015,
        learnable: bool = False,
    ) -> None:
        super().__init__()
        if min(*coupling, sigma, temperature) <= 0:
            raise ValueError(
                f"coupling, sigma and temperature must be positive, got {coupling}, {sigma}, {temperature}."
            )
        self.couplings = np.geomspace(coupling[0], coupling[1], rounds).tolist()
        self.sigma = sigma
        self.temperature = temperature
        self.log_gains = nn.Parameter(torch.zeros(3)) if learnable else None

    def forward(self, costs: Tensor, points: DrivingPoints, displacements: Tensor) -> Tensor:
        """Return `(B, N, K)` probabilities for `(B, N, K)` costs of `(3, K)` candidate displacements in voxels."""
        coupling_gain, sigma_gain, temperature_gain = (1, 1, 1) if self.log_gains is None else self.log_gains.exp()
        batch, count, degree = points.neighbors.shape
        own = torch.arange(batch * count, device=costs.device).view(batch, count, 1)
        source, target = own.expand(-1, -1, degree).flatten(), (points.neighbors + own[:, :1]).flatten()
        positions = points.positions.transpose(0, 1).flatten(1)
        distance = (positions.index_select(1, source) - positions.index_select(1, target)).square().sum(0)
        weights = coupling_gain * torch.exp(-distance / (2 * (self.sigma * sigma_gain) ** 2)) * (source != target)

        def neighbor_sum(values: Tensor) -> Tensor:
            """An edge enters the energy once and acts on both its ends, even if only one lists the other."""
            listed = (values.index_select(1, target) * weights).view(len(values), -1, degree).sum(2)
            return listed.index_add(1, target, values.index_select(1, source) * weights)

        with full_precision(costs):
            evidence = costs.float().flatten(0, 1) / (-self.temperature * temperature_gain)
            total_weight = neighbor_sum(torch.ones_like(positions[:1]))
            basis = torch.cat([2 * displacements, -displacements.square().sum(0, keepdim=True)])
            probabilities = floored_softmax(evidence)
            for coupling in self.couplings:
                pull = torch.cat([neighbor_sum(displacements @ probabilities.t()), total_weight])
                probabilities = floored_softmax(torch.addmm(evidence, pull.t(), basis, alpha=coupling))
        return probabilities.view_as(costs)


def floored_softmax(logits: Tensor) -> Tensor:
    """Hopeless candidates keep a trace of probability, because denormal numbers slow a CPU down a hundredfold."""
    return (logits - logits.detach().amax(-1, keepdim=True)).clamp(min=-50).softmax(-1)
