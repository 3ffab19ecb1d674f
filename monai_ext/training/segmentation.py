"""Teaching a U-Net the labeled organs, so that its output can serve as features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from monai_ext.data import Augmentation
from monai_ext.geometry import WorkingGrid
from monai_ext.losses.segmentation import UNLABELED, SegmentationLoss
from monai_ext.networks import UNetFeatures
from monai_ext.training.samples import Sample, Samples
from monai_ext.training.subjects import Subject, SubjectDataset

_VALIDATION_SCANS = 8


class PatchSamples(Samples):
    """Patches of the labeled scans: `image` and `classes`, each `(1, *shape)`.

    Args:
        classes: how many the network tells apart, background included.
        organ_share: of the patches, those placed on a label.

    The other arguments are those of `Samples`.
    """

    def __init__(
        self,
        dataset: SubjectDataset,
        validation: SubjectDataset,
        spacing: float,
        shape: Sequence[int],
        augmentation: Augmentation,
        classes: int,
        organ_share: float = 0.75,
        seed: int = 0,
    ) -> None:
        super().__init__(dataset, validation, spacing, shape, augmentation, seed)
        self.subjects = [subject for subject in self.subjects if subject.organs]
        self.validation_subjects = [subject for subject in self.validation_subjects if subject.organs] or self.subjects
        self.classes = dataset.classes(classes)
        self.organ_share = organ_share

    def draw(self, rng: np.random.Generator) -> Sample:
        subject = self.subjects[rng.integers(len(self.subjects))]
        place = subject.random_organ_place(rng) if rng.random() < self.organ_share else subject.random_place(rng)
        grid = subject.volume.grid.box_around(place, [round(0.4 * size) for size in self.shape], self.spacing)
        margin = (np.subtract(self.shape, grid.shape) * rng.uniform(0.15, 0.85, 3)).astype(int)
        grid = self.augmentation.place(grid.box(-margin, self.shape - margin), rng)
        image, mask, classes = subject.view(grid, self.classes, self.augmentation.deformation(grid, rng))
        return {"image": (self.augmentation.recolor(image, rng) * mask)[0], "classes": classes[0]}

    def unaugmented(self, subjects: list[Subject]) -> list[Sample]:
        whole = WorkingGrid(max_voxels=8_000_000, spacing=self.spacing)
        views = (s.view(whole(s.volume, s.volume), self.classes) for s in subjects[:_VALIDATION_SCANS])
        return [{"image": (image * mask)[0], "classes": classes[0]} for image, mask, classes in views]


class SegmentationObjective(nn.Module):
    """The `loss` of a batch of patches; in evaluation mode also its mean Dice as `score`, and a `picture`."""

    def __init__(self, network: UNetFeatures) -> None:
        super().__init__()
        self.network = network
        self.loss = SegmentationLoss()

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, truth = self.network.logits(batch["image"]), batch["classes"]
        results = {"loss": self.loss(logits, truth)}
        if self.training:
            return results
        count, known = logits.shape[1], truth != UNLABELED
        found = logits.argmax(1, keepdim=True)
        table = torch.bincount(truth[known].long() * count + found[known], minlength=count**2).view(count, count)
        dice = 2 * table.diagonal() / (table.sum(0) + table.sum(1)).clamp(min=1)
        present = table.sum(1)[1:] > 0
        picture = torch.cat([batch["image"], truth * known / count, found / count], dim=1)
        return results | {"score": (dice[1:] * present).sum() / present.sum().clamp(min=1), "picture": picture}
