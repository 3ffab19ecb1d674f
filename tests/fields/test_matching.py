import itertools

import pytest
import torch

from monai_ext.fields import affine_positions, sample, voxel_grid
from monai_ext.fields.affine_fit import fit_affine
from monai_ext.fields.correlation import shift_correlations
from monai_ext.fields.mismatch import FeatureMismatch
from tests.helpers import smooth_noise


@pytest.mark.parametrize("symmetry", [0, 0.4])
def test_mismatch_in_slabs_equals_the_formula_on_the_whole_volume(symmetry, monkeypatch):
    monkeypatch.setattr("monai_ext.fields.mismatch.chunk_elements", lambda device: 1)
    fixed, moving, mask = torch.rand(2, 4, 43, 6, 7), torch.rand(2, 4, 43, 6, 7), torch.ones(2, 1, 43, 6, 7)
    positions = voxel_grid((43, 6, 7)) + torch.randn(2, 3, 43, 6, 7)
    distance, gradient = FeatureMismatch(fixed, moving, mask, mask)(positions, symmetry)
    warped, inner = sample(moving, positions), (..., *[slice(1, -1)] * 3)
    slopes = torch.gradient(torch.lerp(warped, fixed, symmetry), dim=(2, 3, 4))
    expected = torch.stack([(slope * (warped - fixed)).sum(1) for slope in slopes], dim=1)
    torch.testing.assert_close(distance, (warped - fixed).square().sum(1, keepdim=True), atol=1e-4, rtol=0)
    torch.testing.assert_close(gradient[inner], expected[inner], atol=1e-4, rtol=0)


def test_shift_correlations_agree_with_a_direct_evaluation():
    fixed, moving = torch.rand(2, 4, 5, 6), torch.rand(2, 7, 8, 9)
    mask = (torch.rand(1, 4, 5, 6) > 0.3).float()
    correlation, overlap = shift_correlations(fixed, moving, mask, torch.ones(1, 7, 8, 9))
    for i, j, k in itertools.product((0, 3), repeat=3):
        a, b = (part[:, mask[0] > 0] for part in (fixed, moving[:, i : i + 4, j : j + 5, k : k + 6]))
        expected = torch.cosine_similarity(*((part - part.mean(1, keepdim=True)).flatten() for part in (a, b)), dim=0)
        assert abs(correlation[i + 3, j + 4, k + 5] - expected) < 1e-3
        assert abs(overlap[i + 3, j + 4, k + 5] - mask.sum()) < 1e-2


def test_fit_affine_recovers_a_known_matrix():
    moving, mask = smooth_noise(1, 6, 24, 24, 24), torch.ones(1, 1, 24, 24, 24)
    truth = torch.tensor([[1.04, 0.06, 0, -1.0], [-0.05, 0.97, 0.02, 1.5], [0, 0.03, 1, 0.3], [0, 0, 0, 1]])
    positions = affine_positions(truth, (24, 24, 24))
    found = fit_affine(sample(moving, positions), moving, mask, mask, stiffness=0)
    assert (affine_positions(found, (24, 24, 24)) - positions).norm(dim=1).mean() < 0.1
