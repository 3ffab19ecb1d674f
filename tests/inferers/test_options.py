"""Every option recovers a known motion."""

import json
from dataclasses import replace

import numpy as np
import pytest

from monai_ext import Displacement, InputError
from monai_ext.fields import jacobian_determinant
from monai_ext.geometry import Scan
from tests.helpers import cropped, mean_error, moved, rigid

SHIFT = rigid(shift=(7, -5, 4))


def still(phantom):
    return replace(phantom, fixed=phantom.moving, fixed_label=phantom.moving_label, fixed_points=phantom.moving_points)


@pytest.mark.parametrize(
    "options",
    [
        ("--stop_after", "rigid"),
        ("--stop_after", "affine"),
        ("--steer", "labels"),
        ("--steer", "landmarks"),
        ("--steer", "both", "--stop_after", "affine"),
        ("--uncertainty", "--volume_change"),
        ("--fixed_mask", "fixed_label.nii", "--moving_mask", "moving_label.nii"),
        ("--fast",),
        ("--fixed_volume", "1", "--device", "cpu"),
    ],
    ids=" ".join,
)
def test_each_option_recovers_a_shift(options, phantom, save, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [save("1e3.nii", phantom.moving), save("[1].nii", moved(phantom.moving, SHIFT)), "--output_dir", "007"]
    for role, motion in (("fixed", np.eye(4)), ("moving", SHIFT)):
        np.savetxt(f"{role}.csv", phantom.moving_points + motion[:3, 3] * (-1, -1, 1), delimiter=",")
        words += [f"--{role}_label", save(f"{role}_label.nii", moved(phantom.moving_label, motion))]
        words += [f"--{role}_landmarks", f"{role}.csv"]
    command("register", *words, *options)
    assert mean_error(Displacement.read("007/displacement.nii.gz"), still(phantom), SHIFT) < 0.4
    assert json.loads((tmp_path / "007/metrics.json").read_text())["overlap"]["after"]["dice"] > 0.97
    assert (tmp_path / "007/uncertainty.nii.gz").exists() == ("--uncertainty" in options)


def test_rigid_keeps_volumes_and_affine_recovers_a_stretch(registrar, phantom):
    motion = rigid((4, -6, 5), (3, 2, -4)) @ np.diag([1.15, 0.92, 1.05, 1])
    results = [
        registrar(phantom.moving, moved(phantom.moving, motion), stop_after=kind) for kind in ("rigid", "affine")
    ]
    np.testing.assert_allclose(jacobian_determinant(results[0].field), 1, atol=1e-3)
    assert mean_error(results[1], still(phantom), motion) < 0.3 < mean_error(results[0], still(phantom), motion)


def test_labels_steer_only_when_asked(registrar, phantom):
    elsewhere = replace(phantom.moving_label, array=np.roll(phantom.moving_label.array, 3, axis=0))

    def agreement(**options):
        warped = registrar(phantom.moving, phantom.moving, **options).warp_labels(elsewhere)
        return (warped == phantom.moving_label.array)[warped > 0].mean()

    assert agreement() < 0.7 and agreement(steer_labels=(phantom.moving_label, elsewhere)) > 0.9
    with pytest.raises(InputError, match="no label in common"):
        agreement(steer_labels=(phantom.moving_label, replace(elsewhere, array=elsewhere.array * 50)))


def test_landmarks_overrule_the_images_without_folds(registrar, phantom):
    fixed = np.array([[0.0, 0, 0], [25, 0, 0], [0, 25, 0], [0, 0, 22], [-22, -10, 0]])
    moving = fixed + np.array([[5, -3, 0], *[[0, 0, 0]] * 4])
    registration = registrar(phantom.moving, phantom.moving, steer_landmarks=(fixed, moving))
    assert np.linalg.norm(registration.map_points(fixed) - moving, axis=1).max() < 0.3
    assert jacobian_determinant(registration.field).min() > 0


def test_landmarks_rescue_headers_that_are_turned_too_far(registrar, phantom):
    motion = rigid((0, 0, 90))
    landmarks = phantom.fixed_points[:5], phantom.moving_points[:5] @ motion[:3, :3].T
    assert (
        mean_error(registrar(phantom.fixed, moved(phantom.moving, motion), steer_landmarks=landmarks), phantom, motion)
        < 0.6
    )


def test_thick_slices_recover_a_shift_within_half_a_slice(registrar, phantom):
    def thick(start):
        part = cropped(phantom.moving, (0, 0, start), (48, 44, start + 36))
        return Scan(part.array.reshape(48, 44, 9, 4).mean(3), part.grid.resized((48, 44, 9)), "thick")

    assert mean_error(registrar(thick(0), moved(thick(2), SHIFT)), still(phantom), SHIFT) < 2


def test_a_thin_slab_recovers_a_shift_within_half_a_slice(registrar, phantom):
    slab = cropped(phantom.moving, (0, 0, 18), (48, 44, 22))
    field = registrar(slab, moved(phantom.moving, SHIFT)).field[0, :, 12:-12, 12:-12].numpy()
    assert np.linalg.norm(field.T - SHIFT[:3, 3] / 2, axis=-1).mean() < 0.5


def test_an_empty_mask_and_a_blank_image_are_refused(registrar, phantom):
    blank = replace(phantom.fixed, array=np.zeros(phantom.fixed.grid.shape), name="nothing")
    with pytest.raises(InputError, match="nothing: the mask is empty"):
        registrar(phantom.fixed, phantom.moving, fixed_mask=blank)
    with pytest.raises(InputError, match="nothing: the image is blank"):
        registrar(phantom.fixed, blank)
