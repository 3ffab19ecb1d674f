"""Wrong headers, other sizes and fills are found by comparing candidates, and the result says so."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import mean_error, moved, rigid


@pytest.mark.parametrize("degrees", [(0, 0, 180), (0, 180, 0), (90, 0, 0), (50, 0, 35)], ids=str)
def test_a_wrong_orientation_is_overruled_with_a_note(degrees, registrar, phantom):
    motion = rigid(degrees, (30, 0, -20))
    registration = registrar(phantom.fixed, moved(phantom.moving, motion))
    assert mean_error(registration, phantom, motion) < 0.6 and registration.doubts() == []
    assert registration.evidence.turn_degrees == pytest.approx(np.linalg.norm(degrees), abs=8)
    assert "orientation was overruled" in registration.notes()[0]
    np.testing.assert_allclose(registration.displacement.matrix[:3, :3], motion[:3, :3], atol=0.1)


def test_right_headers_get_no_note_and_no_rivals(registrar, phantom):
    registration = registrar(phantom.fixed, phantom.moving)
    assert registration.notes() == [] and registration.evidence.rival is None


def test_the_note_is_in_the_terminal_the_metrics_and_the_report(phantom, save, command, tmp_path):
    files = save("a.nii", phantom.fixed), save("b.nii", moved(phantom.moving, rigid((0, 180, 0))))
    printed = command("register", *files, "--output_dir", tmp_path)
    [note] = json.loads((tmp_path / "metrics.json").read_text())["notes"]
    assert note in printed and "orientation was overruled" in (tmp_path / "report.html").read_text()


def test_a_much_smaller_body(registrar, phantom):
    motion = np.diag([0.6, 0.6, 0.6, 1])
    registration = registrar(phantom.fixed, moved(phantom.moving, motion))
    assert mean_error(registration, phantom, motion) < 0.5 and "voxel size" in registration.notes()[0]


@pytest.mark.parametrize("axis", range(3))
def test_a_mirror_image_is_doubted_and_never_flipped(axis, registrar, phantom):
    registration = registrar(phantom.fixed, moved(phantom.moving, np.diag(1 - 2 * np.eye(4)[axis])))
    assert "mirrored" in registration.doubts()[0] and registration.determinant().min() > 0


def test_zeros_around_a_cut_out_part_are_not_stretched_onto_the_body(registrar, phantom):
    inside = np.linalg.norm(np.indices(phantom.moving.grid.shape).T - (26, 22, 20), axis=-1).T < 11
    registration = registrar(phantom.moving, replace(phantom.moving, array=phantom.moving.array * inside))
    assert registration.field[0].norm(dim=0)[inside].mean() < 0.25


@pytest.mark.parametrize("motion", [np.eye(4), rigid((10, -5, 0), (5, 0, 9)) @ np.diag([1.1, 1.2, 1.1, 1])])
def test_swapping_the_scans_gives_the_inverse(motion, registrar, phantom):
    scans = phantom.fixed, moved(phantom.moving, motion)
    back = registrar(*scans[::-1]).map_points(registrar(*scans).map_points(phantom.fixed_points))
    assert np.linalg.norm(back - phantom.fixed_points, axis=1).mean() < 0.1
