import itertools

import pytest
import torch

from monai_ext.fields import sample, voxel_grid
from monai_ext.networks import CostVolume, DrivingPoints, GridPoints, KernelInterpolation, MeanFieldMRF


def test_grid_points_sit_at_cell_centers_and_know_their_neighbors():
    pair = torch.zeros(2, 2, 12, 16, 20)
    positions, neighbors = GridPoints(4)(pair, pair, pair)
    assert positions.shape == (2, 3, 60)
    assert positions[0, 0].unique().tolist() == [1.5, 5.5, 9.5]
    adjacent = torch.cdist(positions[0].t(), positions[0].t(), p=torch.inf) <= 4
    assert [set(row) for row in neighbors[0].tolist()] == [set(row.nonzero().flatten().tolist()) for row in adjacent]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("chunk", [1, 2**20])
def test_costs_at_arbitrary_points_agree_with_a_naive_evaluation(step, chunk, monkeypatch):
    monkeypatch.setattr("monai_ext.networks.cost_volume.chunk_elements", lambda device: chunk)
    fixed, moving = torch.rand(2, 2, 3, 14, 14, 14)
    positions = 4 + 5 * torch.rand(2, 3, 5)
    positions[..., 0] = 6
    volume = CostVolume(radius=1, step=step, patch_size=3)
    patch = step * torch.tensor(list(itertools.product((-1.0, 0, 1), repeat=3))).t()
    here = positions[..., None, None] + patch[:, None, None]
    there = here + volume.displacements[:, None, :, None]
    energy = sample(fixed.square(), here) + sample(moving.square(), there)
    distance = (energy - 2 * sample(fixed, here) * sample(moving, there)).sum(1).mean(-1)
    typical = (fixed - moving).square().sum(1).mean((1, 2, 3)).view(2, 1, 1)
    offset = volume(fixed, moving, positions) - distance / typical
    torch.testing.assert_close(offset, offset[:, :1, :1].expand_as(offset), atol=1e-4, rtol=0)
    assert offset.mean() == pytest.approx(-1, abs=0.05)


def test_the_outside_does_not_attract_features_that_differ_more_the_further_apart_they_are():
    """Untrained U-Nets that see coordinates give such features."""
    fixed, moving = voxel_grid((24, 24, 24)) / 4 + 0.3 * torch.randn(2, 1, 3, 24, 24, 24)
    volume, corner = CostVolume(radius=3, step=2), torch.full((1, 3, 1), 2.0)
    costs = volume(fixed, moving, corner)[0, 0]
    assert volume.displacements[:, costs.argmin()].abs().max() == 0
    assert costs.min() < -0.3 and costs[volume.displacements.amax(0) == -6] == 0


def test_masked_voxels_cost_nothing():
    fixed, moving = torch.rand(2, 1, 3, 16, 8, 8)
    masks = torch.ones(1, 2, 16, 8, 8)
    masks[:, 1, 8:] = 0
    assert CostVolume(radius=1)(fixed, moving, torch.tensor([[[12.0], [4], [4]]]), masks).abs().max() == 0


def test_mean_field_agrees_with_a_naive_evaluation_of_equation_s7():
    points = DrivingPoints.with_nearest_neighbors(6 * torch.rand(2, 3, 7), count=3)
    candidates, costs = CostVolume(radius=1).displacements, torch.rand(2, 7, 27)
    field = MeanFieldMRF(coupling=(0.1, 0.9), rounds=3, sigma=3, temperature=0.2)
    pair_cost = torch.cdist(candidates.t(), candidates.t()).square()
    for item, found in enumerate(field(costs, points, candidates)):
        beliefs = (-costs[item] / 0.2).softmax(1)
        for coupling in (0.1, 0.3, 0.9):
            energy = costs[item] / 0.2
            for p, listed in enumerate(points.neighbors[item].tolist()):
                for n in set(listed) - {p}:
                    weight = torch.exp(
                        -(points.positions[item, :, p] - points.positions[item, :, n]).square().sum() / 18
                    )
                    energy[p] += coupling * weight * pair_cost @ beliefs[n]
                    energy[n] += coupling * weight * pair_cost @ beliefs[p]
            beliefs = (-energy).softmax(1)
        torch.testing.assert_close(found, beliefs, atol=1e-5, rtol=0)


def test_interpolation_is_gaussian_kernel_regression():
    positions, displacements = torch.randint(8, 13, (2, 3, 9)).float(), torch.randn(2, 3, 9)
    weights = torch.exp(-(positions - 10).square().sum(1, keepdim=True) / 8)
    found = KernelInterpolation(2)(displacements, positions, (21, 21, 21))[:, :, 10, 10, 10]
    torch.testing.assert_close(found, (weights * displacements).sum(2) / weights.sum(2))
