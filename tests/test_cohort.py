import csv
import shutil
import subprocess
import sys
import time

import pytest

from monai_ext.data import read_scan
from tests.helpers import ROOT


@pytest.fixture
def table(cohort, tmp_path):
    shutil.copytree(cohort, tmp_path / "data")
    (tmp_path / "data/images/broken.nii.gz").write_text("not an image")
    rows = ["Name;Fixed;Moving;Fixed Label;Moving Label"]
    for name, fixed, moving in (("=<b>1", "s0", "s1"), ("../up", "s2", "s2"), ("", "s3", "broken")):
        labels = f"labels/{fixed}.nii.gz;labels/{moving}.nii.gz" if moving != "broken" else ";"
        rows.append(f"{name};images/{fixed}.nii.gz;images/{moving}.nii.gz;{labels}")
    (tmp_path / "data/pairs.csv").write_text("\n".join(rows))
    return tmp_path / "data/pairs.csv"


def rows(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text("utf-8-sig").splitlines()))


def times(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/metrics.json")}


def test_a_bad_pair_is_recorded_and_a_rerun_does_only_what_is_missing(table, command, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(SystemExit, match="1 of 3 pairs failed"):
        command("cohort", table, "--output_dir", out)
    assert [row["pair"] for row in rows(out)] == ["broken_to_s3", "__b_1", "_up"]
    assert "broken.nii.gz: not a readable image" in rows(out)[0]["note"] and float(rows(out)[2]["dice"]) == 1
    assert "href='./_up/report.html'" in (out / "index.html").read_text()

    before = times(out)
    shutil.copy(table.parent / "images/s4.nii.gz", table.parent / "images/broken.nii.gz")
    command("cohort", table, "--output_dir", out)
    assert times(out).items() > before.items()

    before = times(out)
    shutil.copy(table.parent / "images/s4.nii.gz", table.parent / "images/s1.nii.gz")
    (out / "_up/warped.nii.gz").unlink()
    command("cohort", table, "--output_dir", out)
    assert [name for name in sorted(before) if times(out)[name] != before[name]] == ["__b_1", "_up"]


def test_an_atlas_labels_each_scan_on_its_own_grid(cohort, command, tmp_path):
    atlas = "--atlas", cohort / "images/s0.nii.gz", "--atlas_label", cohort / "labels/s0.nii.gz"
    assert "4 " in command("cohort", cohort, "--output_dir", tmp_path, *atlas)
    assert read_scan(tmp_path / "s3/warped_label.nii.gz").grid.matches(read_scan(cohort / "images/s3.nii.gz").grid)
    assert all(float(row["dice"]) > float(row["dice_before"]) for row in rows(tmp_path))


def test_a_killed_run_is_finished_by_two_processes(cohort, python, tmp_path):
    words = [
        "-m",
        "monai_ext",
        "cohort",
        cohort,
        "--output_dir",
        tmp_path / "out",
        "--atlas",
        cohort / "images/s0.nii.gz",
    ]
    with subprocess.Popen([sys.executable, *words], cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(tmp_path.glob("out/s2/.partial-*")):
            time.sleep(0.001)
        process.kill()
    first = times(tmp_path / "out")["s1"]
    result = python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2", *words
    )
    assert result.returncode == 0, result.stderr
    assert len(times(tmp_path / "out")) == 4 and times(tmp_path / "out")["s1"] == first
    assert all(row["nmi"] for row in rows(tmp_path / "out")) and not any(tmp_path.glob("out/*/.partial-*"))
