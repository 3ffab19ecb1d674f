"""Teaching a U-Net the labeled organs, so that its output can serve as features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from monai_ext.data import Augmentation
from monai_ext.data.view import UNLABELED, View
from monai_ext.fields.device import upload
from monai_ext.geometry import WorkingGrid
from monai_ext.losses.segmentation import SegmentationLoss
from monai_ext.networks import UNetFeatures
from monai_ext.training.samples import Sample, Samples
from monai_ext.training.subjects import Subject, SubjectDataset

_VALIDATION_SCANS = 8


class PatchSamples(Samples):
    """Patches of the labeled scans: `image` and `classes`, each `(1, *shape)`.

    Args:
        classes: how many the network tells apart, background included.
        organ_share: of the patches, those placed on a label.
        partial_labels: a label that a scan's map lacks may still be there, in its background. A sample then says for
            each class whether it `is_labeled`.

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
        partial_labels: bool = False,
    ) -> None:
        super().__init__(dataset, validation, spacing, shape, augmentation, seed)
        self.subjects = [subject for subject in self.subjects if subject.organs]
        self.validation_subjects = [subject for subject in self.validation_subjects if subject.organs] or self.subjects
        self.classes = dataset.classes(classes)
        self.organ_share = organ_share
        self.class_count = classes
        self.partial_labels = partial_labels

    def draw(self, rng: np.random.Generator) -> Sample:
        subject = self.subjects[rng.integers(len(self.subjects))]
        place = subject.random_organ_place(rng) if rng.random() < self.organ_share else subject.random_place(rng)
        grid = subject.volume.grid.box_around(place, [round(0.4 * size) for size in self.shape], self.spacing)
        margin = (np.subtract(self.shape, grid.shape) * rng.uniform(0.15, 0.85, 3)).astype(int)
        grid = self.augmentation.place(grid.box(-margin, self.shape - margin), rng)
        view = subject.view(grid, self.classes, self.augmentation.deformation(grid, rng, subject.device))
        return self._sample(subject, self.augmentation.spoiled(view, rng))

    def unaugmented(self, subjects: list[Subject]) -> list[Sample]:
        whole = WorkingGrid(max_voxels=8_000_000, spacing=self.spacing)
        return [self._sample(s, s.view(whole(s.volume, s.volume), self.classes)) for s in subjects[:_VALIDATION_SCANS]]

    def _sample(self, subject: Subject, view: View) -> Sample:
        sample = {"image": (view.image * view.mask)[0], "classes": view.classes[0]}
        if self.partial_labels:
            # A class that no scan labels is not among these, or the network could use it for the background.
            missing = set(self.classes.values()) - {self.classes.get(label) for label in subject.organs}
            is_labeled = [number not in missing for number in range(self.class_count)]
            sample["is_labeled"] = upload(is_labeled, subject.device, torch.bool)
        return sample


class SegmentationObjective(nn.Module):
    """The `loss` of a batch of patches; in evaluation mode also its mean Dice as `score`, and a `picture`."""

    def __init__(self, network: UNetFeatures) -> None:
        super().__init__()
        self.network = network
        self.loss = SegmentationLoss()

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        logits, truth = self.network.logits(batch["image"]), batch["classes"]
        results = {"loss": self.loss(logits, truth, batch.get("is_labeled"))}
        if self.training:
            return results
        count, known = logits.shape[1], truth != UNLABELED
        found = logits.argmax(1, keepdim=True)
        if "is_labeled" in batch:
            found = found * batch["is_labeled"].gather(1, found.flatten(1)).view(found.shape)
        table = torch.bincount(truth[known].long() * count + found[known], minlength=count**2).view(count, count)
        dice = 2 * table.diagonal() / (table.sum(0) + table.sum(1)).clamp(min=1)
        present = table.sum(1)[1:] > 0
        picture = torch.cat([batch["image"], truth * known / count, found / count], dim=1)
        return results | {"score": (dice[1:] * present).sum() / present.sum().clamp(min=1), "picture": picture}
