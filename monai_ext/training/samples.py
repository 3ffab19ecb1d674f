"""What a stage trains and validates on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from monai_ext.data import Augmentation
from monai_ext.training.subjects import Subject, SubjectDataset

Sample = dict[str, Tensor]
"""Tensors without a batch axis."""
_MOST_VOXELS_ON_A_GPU = 90_000_000
"""About a gigabyte."""


class Samples(ABC):
    """An endless, numbered series of random samples. A number alone decides its sample, so a resumed run, more
    workers and more processes all see the same ones.

    Args:
        dataset: the training subjects.
        validation: the validation subjects.
        spacing: the samples' voxel size in millimeters.
        shape: their size in voxels.
        augmentation: how they vary.
        seed: of the series.
    """

    def __init__(
        self,
        dataset: SubjectDataset,
        validation: SubjectDataset,
        spacing: float,
        shape: Sequence[int],
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self.subjects: list[Subject] = dataset.subjects
        self.validation_subjects: list[Subject] = validation.subjects
        self.spacing = spacing
        self.shape = tuple(shape)
        self.augmentation = augmentation
        self.seed = seed

    def hold_on(self, device: torch.device) -> bool:
        """Keep the subjects on a GPU, unless they are too many, and draw there; return whether that is so.

        Processes on the CPU cannot make samples as fast as a GPU learns from them.
        """
        voxels = sum(subject.volume.image.numel() for subject in self.subjects)
        if device.type == "cuda" and voxels <= _MOST_VOXELS_ON_A_GPU:
            self.subjects = [subject.to(device) for subject in self.subjects]
        return self.subjects[0].device.type == "cuda"

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.seed, number])
        return self.augmentation.mirrored(self.draw(rng), rng)

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Sample:
        """One augmented sample."""

    @abstractmethod
    def unaugmented(self, subjects: list[Subject]) -> list[Sample]:
        """The samples that a network is scored on."""
