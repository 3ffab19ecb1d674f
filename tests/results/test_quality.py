from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from monai_ext import Registrar
from monai_ext.data import PairInputs
from monai_ext.evaluation import EvaluationJob
from monai_ext.fields import warp
from monai_ext.fields.simulation import growth_field
from monai_ext.geometry import Scan
from monai_ext.results import score_registration
from tests.helpers import DATA, moved, needs_data, registration_of, rigid, smooth_noise


@pytest.fixture(scope="module")
def good(registrar, phantom):
    return registrar(phantom.fixed, phantom.moving)


def shifted(registration, millimeters):
    offset = torch.tensor(millimeters / registration.fixed.grid.spacing).float().view(3, 1, 1, 1)
    return registration_of(registration.fixed, registration.moving, registration.field + offset)


def test_a_good_result_passes(good):
    assert good.doubts() == []


def test_a_result_that_is_20_mm_wrong_is_flagged(good):
    assert "match better when the result is shifted" in shifted(good, (0, 20, 0)).doubts()[0]


def test_little_overlap_is_flagged(good):
    assert "hardly overlap" in shifted(good, (80, 0, 0)).doubts()[0]


def test_unrelated_scans_are_flagged(registrar, phantom):
    torch.manual_seed(1)  # Seed 0 would repeat the phantom's own texture.
    other = replace(phantom.moving, array=smooth_noise(*phantom.moving.grid.shape, sigma=1.5).numpy())
    assert registrar(phantom.fixed, other).doubts()


def test_another_tools_field_is_checked_from_the_command_line(good, phantom, save, command, tmp_path):
    shifted(good, (20, 0, 0)).save_displacement(tmp_path / "wrong.nii")
    files = save("fixed.nii", phantom.fixed), save("moving.nii", phantom.moving)
    assert "Verdict: doubtful" in command(
        "register", *files, "--field", tmp_path / "wrong.nii", "--output_dir", tmp_path
    )
    assert all("doubtful" in (tmp_path / name).read_text() for name in ("metrics.json", "report.html"))


def test_uncertainty_follows_a_known_error(good, phantom):
    error = smooth_noise(1, 3, *phantom.fixed.grid.shape, sigma=6, size=3)
    found = registration_of(good.fixed, good.moving, good.field + error).uncertainty()
    core = (slice(12, -12),) * 3
    truth = 2 * error[0].norm(dim=0).numpy()
    assert spearmanr(found[core].ravel(), truth[core].ravel()).statistic > 0.7
    assert 0.5 < found[core].mean() / truth[core].mean() < 2


@pytest.mark.parametrize("ratio", [0.8, 1.5])
def test_the_volume_change_of_a_known_growth(phantom, ratio):
    grid, center = phantom.moving.grid, (24, 22, 20)
    field = growth_field(grid.shape, grid.spacing.tolist(), center, 20 * ratio ** (1 / 3), ratio)
    ball = Scan((np.linalg.norm(np.indices(grid.shape).T - center, axis=-1).T < 9).astype("u1"), grid, "ball")
    fixed = replace(phantom.moving, array=warp(phantom.moving.as_tensor(), field)[0, 0].numpy())
    registration = registration_of(fixed, phantom.moving, field)
    change = score_registration(registration, PairInputs(fixed, phantom.moving, moving_label=ball))[0]["volume_change"][
        "1"
    ]
    assert change["moving_ml"] == pytest.approx(ball.array.sum() * 0.008)
    assert change["change_percent"] == pytest.approx(100 * (ratio - 1), abs=0.5)
    assert change["change_ml"] == pytest.approx(change["moving_ml"] * (ratio - 1), rel=0.02)
    assert registration.volume_change()[center] == pytest.approx(100 * (ratio - 1), abs=0.01)
    assert registration.volume_change()[5, 22, 20] == pytest.approx(0, abs=0.5)


@needs_data
@pytest.mark.parametrize("bundle", ["general", "prostate_mr"])
@pytest.mark.slow
def test_a_prostate_registered_to_a_lung_is_flagged(bundle):
    files = DATA / "lung_pair/images/baseline.nii.gz", DATA / "prostate/scans/images/promise12_15.nii.gz"
    assert "same part of the body" in Registrar(bundle)(*files).doubts()[0]


def test_labels_and_landmarks_that_disagree_are_reasons(good, phantom):
    labels = phantom.fixed_label, replace(phantom.moving_label, array=np.roll(phantom.moving_label.array, 20, axis=0))
    pair = PairInputs(
        phantom.fixed, phantom.moving, *labels, landmarks=(phantom.fixed_points, phantom.moving_points + 20)
    )
    metrics = score_registration(good, pair)[0]
    assert metrics["verdict"] == "doubtful"
    assert ["labels overlap poorly" in metrics["doubts"][0], "landmarks are" in metrics["doubts"][1]] == [True, True]


def test_a_start_that_the_candidates_beat_is_doubted(registrar, phantom):
    doubts = registrar(phantom.fixed, phantom.moving, initial=rigid((0, 0, 180))).doubts()
    assert any("quite different position" in doubt for doubt in doubts)
    assert not any("same part of the body" in doubt for doubt in doubts)


def test_a_field_that_crushes_the_tissue_is_doubted(good):
    wave = 1.6 * torch.sin(torch.arange(good.field.shape[2]).float())[:, None, None] * torch.eye(3)[0].view(3, 1, 1, 1)
    assert any("fourfold" in doubt for doubt in registration_of(good.fixed, good.moving, good.field + wave).doubts())


def test_an_evaluation_shows_its_doubts(phantom, save, tmp_path, capsys):
    save("a.nii", phantom.fixed), save("b.nii", moved(phantom.moving, np.diag([-1, 1, 1, 1])))
    (tmp_path / "t.csv").write_text("fixed,moving\na.nii,b.nii")
    EvaluationJob(tmp_path / "t.csv", tmp_path / "out").run_or_exit(Registrar().pipeline)
    printed = capsys.readouterr().out
    assert (
        "Doubtful: 1 of 1" in printed
        and "mirrored" in printed
        and "mirrored" in (tmp_path / "out/pairs.csv").read_text()
    )
