from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine

from monai_ext.geometry import Volume
from monai_ext.inferers import OrganFocus, prepare_volume
from monai_ext.inferers.focus import largest_organ
from monai_ext.results.organs import is_recognized


def blob(grid, center, radius):
    places = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    return torch.from_numpy(np.linalg.norm(places - center, axis=-1) < radius).float()[None, None]


def with_organs(volume, probabilities):
    return replace(volume, organs=Volume(probabilities, torch.ones_like(probabilities), volume.grid))


def test_the_box_sits_on_the_largest_organ_and_its_field_fades_beyond(phantom):
    volume, focus = prepare_volume(phantom.fixed), OrganFocus((8, 8, 8), 2.0, fade=6.0)
    organs = largest_organ(blob(volume.grid, (20, -10, 4), 10) + blob(volume.grid, (-30, 0, 0), 5))
    box = focus.box(with_organs(volume, organs))
    np.testing.assert_allclose(box.center, (20, -10, 4), atol=0.1)
    line = box.box((0, 4, 4), (14, 6, 6))
    weights = focus.extend(torch.ones(1, 3, 8, 8, 8), box, line)[0, 0, :, 0, 0]
    torch.testing.assert_close(weights, torch.exp(-((torch.arange(14) - 7).clamp(min=0) / 3).square()))


@pytest.mark.parametrize(("radius", "probability", "expected"), [(15, 0.95, True), (15, 0.55, False), (5, 0.95, False)])
def test_only_a_large_and_sure_organ_is_recognized(radius, probability, expected, phantom):
    volume = prepare_volume(phantom.fixed)
    assert is_recognized(with_organs(volume, probability * blob(volume.grid, 0, radius)).organs) == expected
