import pytest
import torch

from monai_ext.data import Augmentation
from monai_ext.data.listing import list_scans
from monai_ext.fields import warp
from monai_ext.inferers import PreAlignment
from monai_ext.training import OrthogonalAdam, PairSamples, PatchSamples, SubjectDataset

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
