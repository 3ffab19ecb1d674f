"""A deformation has to be earned."""

from dataclasses import replace

import numpy as np
import pytest

from monai_ext import InputError, Registrar
from monai_ext.fields import laplacian
from tests.helpers import mean_error


def test_a_bright_blob_that_only_one_scan_shows_moves_nothing(registrar, phantom):
    distance = np.linalg.norm(np.indices(phantom.moving.grid.shape).T - (28, 20, 20), axis=-1).T
    hot = replace(phantom.moving, array=phantom.moving.array + 900 * np.exp(-((distance / 5) ** 2)))
    registration = registrar(hot, phantom.moving)
    assert registration.field[0].norm(dim=0)[distance < 12].mean() < 0.25 and registration.evidence.freedom < 0.3


def test_streaks_bend_less_with_the_restraint_than_without(registrar, phantom):
    i, j, _ = np.indices(phantom.fixed.grid.shape) - np.array([20, 22, 0])[:, None, None, None]
    streaks = 700 * np.sin(8 * np.arctan2(j, i)) * np.exp(-np.hypot(i, j) / 10)
    spoiled = replace(phantom.fixed, array=phantom.fixed.array + streaks)
    held, free = (mean_error(one(spoiled, phantom.moving), phantom) for one in (registrar, Registrar(restraint=None)))
    assert held < 0.7 * free


def test_more_stiffness_gives_a_smoother_field(registrar, phantom):
    results = (registrar(phantom.fixed, phantom.moving, stiffness=factor) for factor in (0.1, 1, 30))
    loose, usual, stiff = (laplacian(one.field)[..., 4:-4, 4:-4, 4:-4].square().mean() for one in results)
    assert loose > usual > stiff


@pytest.mark.parametrize("stiffness", [0, -1, "high", True, float("nan")])
def test_a_meaningless_stiffness_is_refused(stiffness, registrar, phantom):
    with pytest.raises(InputError, match="--stiffness must be a number"):
        registrar(phantom.fixed, phantom.moving, stiffness=stiffness)


def test_best_is_at_least_as_accurate_and_excludes_fast(phantom):
    best, fast = (Registrar(**{preset: True})(phantom.fixed, phantom.moving) for preset in ("best", "fast"))
    assert mean_error(best, phantom) < min(0.4, mean_error(fast, phantom))
    with pytest.raises(InputError, match="exclude each other"):
        Registrar(best=True, fast=True)
