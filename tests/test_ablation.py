import json

import pytest

from tests.helpers import ROOT


@pytest.mark.slow
def test_a_study_resumes_and_refuses_unequal_training(python, cohort, tmp_path):
    settings = {"steps_per_epoch": 1, "spacing": 6.0, "pair_shape": [14, 14, 14], "search_radius": 1}
    words = [ROOT / "scripts/ablation.py", "driving_points", "--bundle", "abdomen_mr", "--output_dir", "study"]
    words += ["--training", cohort, "--testing", cohort, "--max_pairs", 3, "--settings", json.dumps(settings)]
    assert python(*words, "--only", "mind-grid-mean_field").returncode == 0
    first = (tmp_path / "study/mind-grid-mean_field/seed_0/models/model.pt").stat().st_mtime_ns
    result = python(*words, "--only", "mind-[gp]*-mean_field")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "study/mind-grid-mean_field/seed_0/models/model.pt").stat().st_mtime_ns == first
    assert (tmp_path / "study/results.md").read_text().count("| mind-") == 3
    assert all((tmp_path / "study" / name).is_file() for name in ("dice.png", "wasserstein.png"))
    assert "would not be equal" in python(*words, "--scale", "paper").stderr
