from dataclasses import replace

import numpy as np
import pytest

from monai_ext import Displacement, Registrar
from monai_ext.data import PairInputs
from monai_ext.data.phantom import make_phantom
from monai_ext.fields.simulation import growth_field
from monai_ext.geometry import Scan
from monai_ext.results import score_registration

CENTER = (26.3, 22, 19.6)


def visits(ratio):
    """A dark lesion of 10 mm, and a noisier and brighter second visit in which it has grown."""
    scan = make_phantom(spacing=1.25).moving
    distance = 1.25 * np.linalg.norm(np.indices(scan.grid.shape).T - CENTER, axis=-1).T
    scan = replace(scan, array=scan.array * (1 - 0.6 * np.clip(0.5 + (5 - distance) / 1.25, 0, 1)))
    field = growth_field(scan.grid.shape, [1.25] * 3, CENTER, 5 * ratio ** (1 / 3), ratio)
    values = 1.4 * Displacement(field, scan.grid).warp_image(scan) + np.random.default_rng(0).normal(
        0, 15, distance.shape
    )
    later = Scan(values, scan.grid.box((2, -1, 1), np.add(scan.grid.shape, (2, -1, 1))), "later")
    outlines = [
        replace(one, array=(distance < 5 * r ** (1 / 3)).astype("u1")) for one, r in ((later, ratio), (scan, 1))
    ]
    return PairInputs(later, scan, *outlines)


@pytest.mark.parametrize("bundle", ["general", "prostate_mr"])
@pytest.mark.parametrize("percent", [-40, 0, 50, 100])
def test_a_small_lesions_change_is_found_and_the_outlines_stand_beside_it(bundle, percent):
    pair = visits(1 + percent / 100)
    change = score_registration(Registrar(bundle)(pair.fixed, pair.moving), pair)[0]["volume_change"]["1"]
    assert change["close_up"] and change["change_percent"] == pytest.approx(percent, abs=8 + abs(percent) / 10)
    assert change["fixed_ml"] == pytest.approx(pair.fixed_label.array.sum() * 1.25**3 / 1000)
    assert change["outlined_change_percent"] == pytest.approx(percent, abs=6)


def test_two_lesions_of_one_label_are_measured_each_for_itself(registrar):
    pair = visits(2.0)
    both = replace(pair.moving_label, array=pair.moving_label.array | np.roll(pair.moving_label.array, -13, axis=0))
    metrics = score_registration(registrar(pair.fixed, pair.moving), PairInputs(pair.fixed, pair.moving, None, both))[0]
    assert metrics["volume_change"]["1"]["change_percent"] == pytest.approx(50, abs=13)
