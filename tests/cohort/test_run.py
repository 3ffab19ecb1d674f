import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk

from monai_ext.cohort import register_cohort
from monai_ext.cohort.jobs import jobs_from_table
from monai_ext.errors import InputError
from monai_ext.io import read_scan
from monai_ext.io.output_folder import OutputFolder
from tests.helpers import ROOT, full_disk, snapshot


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


@pytest.mark.slow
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
        while process.poll() is None and not any(tmp_path.glob("out/s2/.monai_ext/*.new")):
            time.sleep(0.001)
        process.kill()
    first = times(tmp_path / "out")["s1"]
    result = python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2", *words
    )
    assert result.returncode == 0, result.stderr
    assert len(times(tmp_path / "out")) == 4 and times(tmp_path / "out")["s1"] == first
    assert all(row["nmi"] for row in rows(tmp_path / "out")) and not any(tmp_path.glob("out/*/.monai_ext/*.new"))


@pytest.fixture
def small(cohort, tmp_path):
    """A finished cohort of two pairs: its table, and its folder."""
    shutil.copytree(cohort / "images", tmp_path / "scans")
    (tmp_path / "pairs.csv").write_text(
        "name,fixed,moving\na,scans/s0.nii.gz,scans/s1.nii.gz\nb,scans/s2.nii.gz,scans/s3.nii.gz"
    )
    register_cohort(tmp_path / "pairs.csv", tmp_path / "out", fast=True)
    return tmp_path / "pairs.csv", tmp_path / "out"


@pytest.mark.parametrize("cause", ["drive away", "no labels", "full disk"])
def test_a_failed_rerun_keeps_each_result_and_says_where_it_came_from(cause, small, tmp_path):
    (table, out), options = small, {"drive away": {"fast": True}, "no labels": {"steer": "labels"}}.get(cause, {})
    before = snapshot(out / "a") | snapshot(out / "b")
    scans = (tmp_path / "scans").rename(tmp_path / ("away" if cause == "drive away" else "scans"))
    with full_disk(30_000) if cause == "full disk" else nullcontext():
        register_cohort(table, out, **options)
    for row in rows(out):
        assert row["verdict"] == "failed" and "earlier result is kept" in row["note"] and float(row["nmi"]) > 1
        assert row["settings"] == "bundle general, fast"
    scans.rename(tmp_path / "scans")
    assert not {"failed", "pending"} & {row["verdict"] for row in register_cohort(table, out, fast=True)}
    assert snapshot(out / "a") | snapshot(out / "b") == before


@pytest.mark.parametrize("name", ["index.html", "metrics.csv", "s2/report.html"])
def test_a_file_of_the_users_stops_a_cohort_before_any_pair(name, cohort, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: in the way"):
        register_cohort(cohort, tmp_path, atlas=cohort / "images/s0.nii.gz")
    assert [text for _, text in snapshot(tmp_path).values()] == [b"mine"]


def test_another_cohort_gets_neither_a_busy_folder_nor_a_pairs_name(small, tmp_path):
    (table, out), other = small, tmp_path / "other.csv"
    other.write_text("name,fixed,moving\na,scans/s3.nii.gz,scans/s4.nii.gz")
    before = snapshot(out)
    with pytest.raises(InputError, match=r"out/a: it holds another pair, of the cohort .*pairs\.csv"):
        register_cohort(other, out, fast=True)
    with OutputFolder(out, "cohort", ["metrics.csv"]).claimed([]), pytest.raises(InputError, match="another process"):
        register_cohort(table, out)
    assert snapshot(out).items() >= before.items()


def test_contents_decide_what_is_done_again(small, tmp_path):
    table, out = small
    sitk.WriteImage(sitk.ReadImage(tmp_path / "scans/s1.nii.gz"), tmp_path / "scans/s1.mhd")
    for folder, scale in (("here", 1), ("there", 2)):
        (tmp_path / folder).mkdir()
        sitk.WriteImage(sitk.ReadImage(tmp_path / "scans/s3.nii.gz") * scale, tmp_path / folder / "s3.nii")
        os.utime(tmp_path / folder / "s3.nii", (1, 1))

    def redone(place):
        table.write_text(f"name,fixed,moving\na,scans/s0.nii.gz,scans/s1.mhd\nb,scans/s2.nii.gz,{place}/s3.nii")
        before = times(out)
        register_cohort(table, out, fast=True)
        return [name for name in "ab" if times(out)[name] != before[name]]

    assert redone("here") == ["a", "b"]
    (tmp_path / "here").rename(tmp_path / "moved")
    assert redone("moved") == [] and redone("there") == ["b"]
    (raw := tmp_path / "scans/s1.raw").write_bytes((np.fromfile(raw, "f4") + 1).tobytes())
    assert redone("there") == ["a"]
    for name in ("a/.monai_ext/registration.json", "b/metrics.json"):
        (out / name).write_text("")
    assert redone("there") == ["a", "b"]


@pytest.mark.parametrize(
    "title", ["mask_fixed", "FixedMask", "fixed_landmark", "Moving Seg", "fixed_msk", "vol_moving"]
)
def test_a_near_miss_of_a_column_is_refused(title, tmp_path):
    (tmp_path / "pairs.csv").write_text(f"fixed,moving,{title}\na,b,c")
    with pytest.raises(InputError, match=r"there is no column .*; did you mean (fixed|moving)_"):
        jobs_from_table(tmp_path / "pairs.csv")


def test_other_columns_are_named_and_whole_numbers_may_have_a_point(tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text(",fixed,moving,Age,fixed_date,fixed_volume,\n0,a,b,61,2020,1.0,")
    assert jobs_from_table(tmp_path / "pairs.csv")[0].fixed_volume == 1
    assert capsys.readouterr().err.endswith("not used: #1, age, fixed_date\n")


@pytest.mark.slow
def test_ctrl_c_ends_in_one_line_with_a_true_table_and_no_bar_in_the_log(cohort, tmp_path):
    scans = cohort / "images/s0.nii.gz", cohort / "images/s1.nii.gz"
    (tmp_path / "pairs.csv").write_text(
        "name,fixed,moving\n" + "".join("p{},{},{}\n".format(n, *scans) for n in range(900))
    )
    words = [sys.executable, "-m", "monai_ext", "cohort", tmp_path / "pairs.csv", "--output_dir", tmp_path / "out"]
    listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, text=True, preexec_fn=listening) as process:
        while process.poll() is None and not (tmp_path / "out/p8/metrics.json").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "Interrupted. Finished results are kept.\n"
    assert process.returncode == 130
    assert {row["pair"] for row in rows(tmp_path / "out") if row["verdict"] != "pending"} == set(
        times(tmp_path / "out")
    )
