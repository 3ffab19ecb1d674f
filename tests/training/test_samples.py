from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_ext.data import Augmentation
from monai_ext.data.artifacts import field_of_view, other_contrast, with_hot_spots
from monai_ext.data.listing import list_scans
from monai_ext.data.view import UNLABELED
from monai_ext.fields import warp
from monai_ext.inferers import PreAlignment
from monai_ext.training import OrthogonalAdam, PairSamples, PatchSamples, SubjectDataset
from monai_ext.training.placement import outline_density

GEOMETRY_ONLY = Augmentation(contrast=0, bias=0, noise=0, blur=0, mirror=True)


@pytest.fixture(scope="module")
def dataset(cohort):
    return SubjectDataset(list_scans(cohort), spacing=4.0)


def test_more_ids_than_classes_share_them(dataset):
    assert dataset.classes(16) == {7: 1, 20: 2, 300: 3, 301: 4}
    assert dataset.classes(3) == {7: 1, 20: 2, 300: 1, 301: 2}


def test_patches_keep_their_labels_on_their_organs(dataset):
    samples = PatchSamples(dataset, dataset, 4.0, (16, 16, 16), GEOMETRY_ONLY, classes=16)
    image, classes = (torch.cat([samples[number][name] for number in range(12)]) for name in ("image", "classes"))
    dark, medium, bright = (image[classes == label].mean() for label in (2, 1, 3))
    assert dark + 0.3 < medium < bright
    assert torch.equal(samples[3]["image"], samples[3]["image"]) and not torch.equal(image[0], image[1])


@pytest.mark.parametrize("number", range(6))
def test_a_simulated_visit_carries_its_true_field(dataset, number):
    sample = PairSamples(dataset, dataset, 4.0, (20, 20, 18), GEOMETRY_ONLY, simulated_share=1.0)[number]
    fixed, moving = sample["pair"][None].split(1, dim=1)
    errors = [
        (warp(moving, sign * sample["true_field"][None]) - fixed)[..., 4:-4, 4:-4, 4:-4].abs().mean() for sign in (1, 0)
    ]
    assert errors[0] < 0.5 * errors[1]


def test_the_optimizer_steps_equally_in_all_directions_of_a_kernel():
    kernel = torch.nn.Parameter(torch.zeros(8, 8, 3, 3, 3))
    gradient = torch.randn_like(kernel) * torch.logspace(0, 1.5, 8).view(8, 1, 1, 1, 1)
    kernel.grad = gradient.clone()
    OrthogonalAdam([kernel], lr=1.0).step()
    values = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert values.max() < 2 * values.min() and (kernel * gradient).sum() < 0
    assert kernel.detach().square().mean().sqrt() == pytest.approx(0.2, abs=0.06)


def test_pairs_that_labels_join_are_as_far_apart_as_after_a_pre_alignment(dataset):
    def distance(misalignment):
        still = Augmentation(0, 0, 0, 0, 0, 0, 0)
        samples = PairSamples(
            dataset, dataset, 4.0, (24, 24, 22), still, PreAlignment(), centered=True, misalignment=misalignment
        )
        pairs = [samples[number]["classes"] for number in range(12)]
        centers = torch.stack(
            [torch.stack([((c > 0) & (c < 9)).nonzero().float().mean(0) for c in pair]) for pair in pairs]
        )
        return centers.diff(dim=1).norm(dim=2).mean()

    assert distance(0) + 0.5 < distance(1) < 2.4


def test_pairs_of_one_contrast_are_never_inverted(dataset):
    samples = PairSamples(dataset, dataset, 4.0, (12, 12, 12), Augmentation(degrees=40))
    for sample in (samples[number] for number in range(20)):
        dark, bright = (sample["pair"][1][sample["classes"][1] == label] for label in (2, 3))
        assert not (len(dark) and len(bright)) or dark.mean() < bright.mean()


def test_what_a_field_of_view_cuts_off_is_blank_and_unlabeled(dataset):
    whole, cut = (
        PatchSamples(dataset, dataset, 4.0, (16, 16, 16), Augmentation(cut=share), classes=16) for share in (0, 1)
    )
    lost = [(cut[n]["classes"] == UNLABELED) & (whole[n]["classes"] != UNLABELED) for n in range(8)]
    assert all(not cut[n]["image"][region].any() for n, region in enumerate(lost))
    assert 0.2 < torch.stack(lost).float().mean() < 0.7


@pytest.mark.parametrize("seed", range(10))
def test_a_field_of_view_is_convex_and_keeps_a_part(seed):
    mask = field_of_view((20, 24, 30), np.random.default_rng(seed))[0, 0]
    assert 0.05 < mask.mean() < 1 and all(mask.diff(dim=axis).abs().sum(axis).max() <= 2 for axis in range(3))


def test_another_contrast_keeps_tissues_even_and_gives_them_every_order():
    classes = torch.arange(3).repeat_interleave(8).expand(1, 1, 4, 4, -1)
    image, rng, orders = 0.2 + 0.3 * classes, np.random.default_rng(0), set()
    for _ in range(80):
        tissues = other_contrast(image, classes, rng).unflatten(4, (3, 8))[..., 3:5]
        assert tissues.min() >= 0 and tissues.max() <= 1 and tissues.diff().abs().max() < 1e-4
        orders.add(tuple(tissues[0, 0, 0, 0, :, 0].argsort().tolist()))
    assert len(orders) == 6


def test_hot_spots_are_small_and_saturated():
    image = with_hot_spots(torch.full((1, 1, 40, 40, 40), 0.3), np.random.default_rng(0))
    assert 0 < (image == 1).float().mean() < 0.01 and image.median() <= 0.3


def test_outlines_weigh_each_label_by_the_root_of_its_rim():
    classes = torch.zeros(1, 1, 20, 12, 12, dtype=torch.uint8)
    classes[..., 1:3, 1:3, 1:3], classes[..., 6:12, 2:8, 2:8], classes[..., 16:, :, :] = 1, 2, UNLABELED
    density = outline_density(classes)
    assert density[classes == 2].sum() / density[classes == 1].sum() == pytest.approx(((6**3 - 4**3) / 8) ** 0.5)
    assert density.mean() == pytest.approx(1) and not density[..., 7:11, 3:7, 3:7].any()
    assert not outline_density(torch.full_like(classes, UNLABELED)).any()


def test_only_classes_that_other_scans_label_count_as_unlabeled(dataset):
    samples = PatchSamples(dataset, dataset, 4.0, (8, 8, 8), GEOMETRY_ONLY, classes=7, partial_labels=True)
    subject = samples.subjects[0]
    partly = replace(subject, organs={7: subject.organs[7], 20: subject.organs[20]}, labels=None)
    assert samples.unaugmented([partly])[0]["is_labeled"].tolist() == [True, True, True, False, False, True, True]
