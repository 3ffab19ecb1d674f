from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch

from monai_ext import Registrar
from monai_ext.data.phantom import make_phantom
from monai_ext.fields import jacobian_determinant
from monai_ext.geometry import Scan
from tests.helpers import cropped, mean_error, moved, rigid


@pytest.fixture(scope="module")
def clean(registrar, phantom):
    return registrar(phantom.fixed, phantom.moving)


@pytest.mark.parametrize(("seed", "spacing"), [(1, 0.5), (2, 2.0), (3, 6.0)])
def test_a_known_deformation_is_recovered_at_any_scale_without_folds(registrar, seed, spacing):
    phantom = make_phantom(spacing=spacing, seed=seed)
    registration = registrar(phantom.fixed, phantom.moving)
    assert mean_error(registration, phantom) < 0.25 * spacing
    assert jacobian_determinant(registration.field).min() > 0


def test_an_image_registered_to_itself_stays_put(registrar, phantom):
    assert registrar(phantom.fixed, phantom.fixed).field.norm(dim=1).max() < 0.05


@pytest.mark.parametrize(
    "remap",
    [lambda x: -x, lambda x: np.exp(x / 300), lambda x: np.abs(x - 450), lambda x: np.cos(x / 150)],
    ids=["inverted", "exponential", "folded", "periodic"],
)
def test_different_contrasts(registrar, phantom, remap):
    moving = replace(phantom.moving, array=remap(phantom.moving.array))
    assert mean_error(registrar(phantom.fixed, moving), phantom) < 0.8


def test_origins_a_meter_apart(registrar, phantom):
    motion = rigid((5, -10, 12), (600, -700, 400))
    assert mean_error(registrar(phantom.fixed, moved(phantom.moving, motion)), phantom, motion) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_axis_order_and_flips_do_not_matter(registrar, phantom, clean, seed):
    rng = np.random.default_rng(seed)
    images = [
        nibabel.Nifti1Image(scan.array, scan.grid.affine).as_reoriented(
            np.stack([rng.permutation(3), rng.choice([-1, 1], 3)], axis=1)
        )
        for scan in (phantom.fixed, phantom.moving)
    ]
    found = registrar(*images).map_points(phantom.fixed_points)
    np.testing.assert_allclose(found, clean.map_points(phantom.fixed_points), atol=0.1)


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_what_lies_outside_a_mask_has_no_effect(registrar, phantom, side):
    scans = {"fixed": phantom.fixed, "moving": phantom.moving}
    inside = np.linalg.norm(np.indices((48, 44, 40)).T - (24, 22, 20), axis=-1).T < 17
    mask = {f"{side}_mask": Scan(inside, phantom.fixed.grid, "mask")}
    decoy = np.where(inside, scans[side].array, 9 * np.roll(scans[side].array, 7, axis=0))
    honest = registrar(**scans, **mask)
    assert mean_error(honest, phantom) < 0.7
    assert torch.equal(registrar(**scans | {side: replace(scans[side], array=decoy)}, **mask).field, honest.field)


def test_the_edge_of_a_shorter_scan_does_not_pull(registrar, phantom):
    registration = registrar(phantom.moving, cropped(phantom.moving, (0, 0, 0), (48, 44, 22)))
    assert registration.field[..., 10:-10, 10:-10, 8:-8].norm(dim=1).mean() < 0.2


def test_a_uniform_block_is_registered_by_its_outline(registrar, phantom):
    block = np.zeros(phantom.fixed.grid.shape)
    block[14:32, 12:30, 10:26] = 1
    fixed, moving = (replace(phantom.fixed, array=array) for array in (block, np.roll(block, 4, axis=1)))
    inside = registrar(fixed, moving).field[0][:, block > 0]
    torch.testing.assert_close(inside.mean(1), torch.tensor([0.0, 4, 0]), atol=0.2, rtol=0)


def test_unrelated_images_still_give_a_field_without_folds(registrar, phantom):
    noise = replace(phantom.moving, array=np.random.default_rng(0).random(phantom.moving.grid.shape))
    assert jacobian_determinant(registrar(phantom.fixed, noise).field).min() > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_is_the_default_and_agrees_with_the_cpu(phantom, clean):
    registrar = Registrar()
    assert registrar.pipeline.device.type == "cuda"
    found = registrar(phantom.fixed, phantom.moving).map_points(phantom.fixed_points)
    np.testing.assert_allclose(found, clean.map_points(phantom.fixed_points), atol=0.2)
