import numpy as np
import pytest
from nibabel.affines import apply_affine

from monai_ext.data.phantom import make_phantom
from monai_ext.inferers import PreAlignment, prepare_volume
from tests.helpers import cropped, moved, rigid

POINTS = np.random.default_rng(0).uniform(-20, 20, (50, 3))


def error(fixed, moving, truth):
    found = PreAlignment()(prepare_volume(fixed), prepare_volume(moving))
    return np.linalg.norm(apply_affine(found, POINTS) - apply_affine(truth, POINTS), axis=1).mean()


@pytest.mark.parametrize("seed", range(6))
def test_a_header_moved_by_a_meter_and_turned_is_recovered(phantom, seed):
    axis, direction = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    motion = rigid(20 * axis, 1000 * direction)
    assert error(phantom.moving, moved(phantom.moving, motion), motion) < 0.5


@pytest.mark.parametrize("shift", [0, 1000])
@pytest.mark.parametrize(
    "boxes",
    [
        (((0, 0, 0), (64, 64, 37)), ((0, 0, 27), (64, 64, 64))),
        (((0, 0, 26), (64, 64, 38)), ((0, 26, 0), (64, 38, 64))),
    ],
    ids=["two stations", "crossing slabs"],
)
def test_scans_with_little_overlap(boxes, shift):
    scan = make_phantom((64, 64, 64)).moving
    fixed, moving = (cropped(scan, *box) for box in boxes)
    motion = rigid(shift=(shift, 0, 0))
    assert error(fixed, moved(moving, motion), motion) < 0.5
