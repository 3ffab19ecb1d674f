"""Pairs of scans to train a registration network on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from nibabel.affines import from_matvec

from monai_ext.data import Augmentation, VisitMotion
from monai_ext.data.pairing import natural_pairs, ordered_pairs
from monai_ext.data.view import UNLABELED, View
from monai_ext.geometry import Grid
from monai_ext.inferers import PreAlignment, match_intensities
from monai_ext.training.samples import Sample, Samples
from monai_ext.training.subjects import Subject, SubjectDataset


class PairSamples(Samples):
    """Pre-aligned pairs: `pair`, `masks` and `classes`, each `(2, *shape)`, fixed and then moving.

    The pairs are those that the data set lists; or else each patient's visits; or else all. A simulated visit also
    has its `true_field`, `(3, *shape)` in voxels, which is NaN for the others.

    Args:
        pre_alignment: for pairs that share no label; the others are joined at their labels' centers. With `None`,
            the headers alone place the scans.
        use_labels: whether labels may align and place the samples. They are passed on in any case.
        centered: place each sample at the center of the labels, as `OrganFocus` does, rather than on any one of them,
            and even out their sizes.
        motion: of simulated visits, as it is left after pre-alignment.
        simulated_share: of the samples, those that pair a scan with a simulated second visit.
        mixed_share: of the rest, those between different patients although visits or listed pairs exist.
        scored_pairs: at most how many a network is scored on.
        misalignment: the deviation, in voxels along each axis, of the shift that is added to pairs joined by their
            labels. In use, pre-alignment has no labels and leaves as much.

    The other arguments are those of `Samples`.
    """

    def __init__(
        self,
        dataset: SubjectDataset,
        validation: SubjectDataset,
        spacing: float,
        shape: Sequence[int],
        augmentation: Augmentation,
        pre_alignment: PreAlignment | None = None,
        use_labels: bool = True,
        centered: bool = False,
        motion: VisitMotion | None = None,
        simulated_share: float = 0.0,
        mixed_share: float = 0.0,
        scored_pairs: int = 6,
        seed: int = 0,
        misalignment: float = 1.0,
    ) -> None:
        super().__init__(dataset, validation, spacing, shape, augmentation, seed)
        self.subjects, self.validation_subjects = (
            [subject.within_mask() for subject in subjects] for subjects in (self.subjects, self.validation_subjects)
        )
        self.pre_alignment = pre_alignment
        self.use_labels = use_labels
        self.centered = centered
        self.motion = motion or VisitMotion()
        self.simulated_share = simulated_share
        self.mixed_share = mixed_share
        self.scored_pairs = scored_pairs
        self.misalignment = misalignment
        if not natural_pairs(validation.data):
            self.validation_subjects = self.subjects
        self.classes = dataset.classes(UNLABELED) or validation.classes(UNLABELED)
        self.pairs = natural_pairs(dataset.data)
        self.mixed_pairs = (ordered_pairs(dataset.data, same_patient=False) if mixed_share else []) or self.pairs
        self._affines: dict[tuple[Subject, Subject], np.ndarray] = {}

    def draw(self, rng: np.random.Generator) -> Sample:
        if rng.random() < self.simulated_share:
            subject = self.subjects[rng.integers(len(self.subjects))]
            grid = self.augmentation.place(self._box(subject, rng), rng)
            field = self.motion(grid, rng, subject.device)
            views = [subject.view(grid, self.classes, field), subject.view(grid, self.classes)]
        else:
            pairs = self.mixed_pairs if rng.random() < self.mixed_share else self.pairs
            fixed, moving = (self.subjects[place] for place in pairs[rng.integers(len(pairs))])
            grid = self.augmentation.place(self._box(fixed, rng), rng)
            # Pre-alignment would undo a larger difference.
            other = self.augmentation.place(grid.moved(self._affine(fixed, moving)), rng, strength=0.5)
            if self._shared_labels(fixed, moving):
                other = other.moved(from_matvec(np.eye(3), rng.normal(0, self.misalignment * self.spacing, 3)))
            views = [fixed.view(grid, self.classes), moving.view(other, self.classes)]
            field = torch.full((1, 3, *self.shape), torch.nan, device=fixed.device)
        sample = _stacked([self.augmentation.spoiled(view, rng) for view in views])
        return sample | {"true_field": field[0]} if self.simulated_share else sample

    def unaugmented(self, subjects: list[Subject]) -> list[Sample]:
        samples = []
        for places in natural_pairs([subject.entry for subject in subjects])[: self.scored_pairs]:
            fixed, moving = (subjects[place] for place in places)
            grid = fixed.volume.grid.box_around(self._middle(fixed), self.shape, self.spacing)
            other = grid.moved(self._affine(fixed, moving))
            samples.append(_stacked([fixed.view(grid, self.classes), moving.view(other, self.classes)]))
        return samples

    def _middle(self, subject: Subject) -> np.ndarray:
        return (
            _center(subject, list(subject.organs)) if self.use_labels and subject.organs else subject.volume.grid.center
        )

    def _box(self, subject: Subject, rng: np.random.Generator) -> Grid:
        if self.centered:
            place = self._middle(subject) + rng.normal(0, self.spacing, 3)
        elif self.use_labels and subject.organs:
            place = subject.random_organ_place(rng)
        else:
            place = (subject.random_place(rng) + subject.volume.grid.center) / 2
        return subject.volume.grid.box_around(place, self.shape, self.spacing)

    def _shared_labels(self, fixed: Subject, moving: Subject) -> list[int]:
        """Those that join a pair in place of the pre-alignment."""
        return sorted(fixed.organs.keys() & moving.organs.keys()) if self.use_labels and self.pre_alignment else []

    def _affine(self, fixed: Subject, moving: Subject) -> np.ndarray:
        if self.pre_alignment is None:
            return np.eye(4)
        if (fixed, moving) not in self._affines:
            if shared := self._shared_labels(fixed, moving):
                self._affines[fixed, moving] = _by_labels(fixed, moving, shared, self.centered)
            else:
                self._affines[fixed, moving] = self.pre_alignment(fixed.volume, moving.volume)
        return self._affines[fixed, moving]


def _by_labels(fixed: Subject, moving: Subject, labels: list[int], scale: bool) -> np.ndarray:
    here, there = (np.concatenate([one.organs[label] for label in labels]).std(0) + 1 for one in (fixed, moving))
    # Pre-alignment is stiff, and takes out only part of a difference in size.
    linear = np.diag((there / here) ** (0.7 if scale else 0))
    return np.asarray(from_matvec(linear, _center(moving, labels) - linear @ _center(fixed, labels)))


def _center(subject: Subject, labels: list[int]) -> np.ndarray:
    return np.asarray(np.mean([subject.organs[label].mean(0) for label in labels], axis=0))


def _stacked(views: Sequence[View]) -> Sample:
    pair, masks, classes = (torch.cat(parts, dim=1) for parts in zip(*views, strict=True))
    return {"pair": match_intensities(pair, masks)[0], "masks": masks[0], "classes": classes[0]}
