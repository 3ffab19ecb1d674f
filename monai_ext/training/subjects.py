"""Scans read, checked and reduced once, for training to draw views from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from monai.data import CacheDataset
from monai.transforms import Transform
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.data.label_layers import LabelLayers
from monai_ext.data.listing import Entry
from monai_ext.data.view import UNLABELED, View
from monai_ext.errors import InputError
from monai_ext.fields import sample
from monai_ext.fields.device import upload
from monai_ext.geometry import Grid, Scan, Volume
from monai_ext.inferers import prepare_volume
from monai_ext.io import read_labels, read_scan
from monai_ext.io.dicom.files import STRUCTURES, find_object
from monai_ext.io.reading import read_mask

_POINTS_PER_LABEL = 500


@dataclass(frozen=True, eq=False)
class Subject:
    """One scan in memory.

    Attributes:
        entry: its files.
        volume: its image.
        masked: its image as a registration sees it, within its mask if it has one.
        labels: for each voxel, 0 or the place of its id in `organs`, counted from 1.
        organs: for each label id, `(N, 3)` points that sample the label evenly, in RAS millimeters.
    """

    entry: Entry
    volume: Volume
    masked: Volume
    labels: Scan | None
    organs: dict[int, np.ndarray]

    @property
    def device(self) -> torch.device:
        return self.volume.image.device

    def to(self, device: torch.device) -> Subject:
        """For drawing views of its `volume` on `device`."""
        return replace(self, volume=self.volume.to(device))

    def view(self, grid: Grid, classes: dict[int, int], field: Tensor | None = None) -> View:
        """Read it at `x + field(x)`, for a `(1, 3, *grid.shape)` field in voxels of `grid`.

        `classes` maps label ids to classes; other labels are background.
        """
        image, mask = self.volume.resampled(grid, field)
        if self.labels is None:
            return View(image, mask, torch.full_like(mask, UNLABELED, dtype=torch.uint8))
        places = sample(self._places, grid.positions_in(self.labels.grid, self.device, field), "nearest").long()
        table = upload([0, *(classes.get(label, 0) for label in self.organs)], self.device, torch.uint8)
        return View(image, mask, table[places].masked_fill_(mask < 0.5, UNLABELED))

    @cached_property
    def _places(self) -> Tensor:
        assert self.labels is not None
        return torch.from_numpy(self.labels.array)[None, None].to(self.device)

    def within_mask(self) -> Subject:
        return replace(self, volume=self.masked)

    def random_place(self, rng: np.random.Generator) -> np.ndarray:
        """A point in RAS millimeters, anywhere in the scan."""
        return np.asarray(apply_affine(self.volume.grid.affine, rng.uniform(0, self.volume.grid.shape) - 0.5))

    def random_organ_place(self, rng: np.random.Generator) -> np.ndarray:
        """A point in RAS millimeters, in a label; small labels get as many turns as large ones."""
        points = list(self.organs.values())[rng.integers(len(self.organs))]
        return np.asarray(points[rng.integers(len(points))])


class SubjectDataset(CacheDataset):
    """Reads every scan at once, so that a bad file is refused before training starts, and keeps it as a `Subject`.

    Args:
        data: the scans' files.
        spacing: the finest voxel size that views will have, in millimeters.
        window: see `prepare_volume`.
        progress: show a bar while reading.
    """

    def __init__(
        self, data: Sequence[Entry], spacing: float, window: Sequence[float] | None = None, progress: bool = False
    ) -> None:
        read = _ReadSubject(spacing, window)
        super().__init__(data, read, progress=progress, copy_cache=False, as_contiguous=False)

    @cached_property
    def subjects(self) -> list[Subject]:
        return [self[index] for index in range(len(self))]

    def classes(self, count: int) -> dict[int, int]:
        """Number the label ids from 1 to `count - 1`. Any further ids share a class with an earlier one."""
        ids = sorted({label for subject in self.subjects for label in subject.organs})
        return {label: 1 + index % (count - 1) for index, label in enumerate(ids)}


@dataclass
class _ReadSubject(Transform):
    spacing: float
    window: Sequence[float] | None

    def __call__(self, data: Entry) -> Subject:
        scan = read_scan(data["image"])
        volume = prepare_volume(scan, window=self.window).reduced(self.spacing)
        masked = volume
        if data.get("mask"):
            mask = read_mask(data["mask"], scan=scan)
            masked = prepare_volume(scan, mask, window=self.window).reduced(self.spacing)
        if not data.get("label"):
            return Subject(data, volume, masked, None, {})
        return Subject(data, volume, masked, *_read_organs(data["label"], scan, self.spacing))


def _read_organs(path: str | None, scan: Scan, spacing: float) -> tuple[Scan, dict[int, np.ndarray]]:
    structures = LabelLayers.read(path, scan=scan) if find_object(path, STRUCTURES) else None
    labels = structures.flattened() if structures else read_labels(path)
    _check_same_extent(labels, scan)
    grid = labels.grid.resized(labels.grid.shape_at(spacing / 2))
    values = labels.resampled(grid, nearest=True)
    if structures:  # Each file numbers its structures in its own way.
        found, inverse = np.unique(values, return_inverse=True)
        by_name = structures.ids_by_name()
        values = np.array([by_name.get(key, 0) for key in found.tolist()])[inverse].reshape(values.shape)
    ids = np.setdiff1d(values, 0)
    if not len(ids):
        raise InputError(f"{labels.name}: the label map is empty")
    places = np.where(values != 0, np.searchsorted(ids, values) + 1, 0).astype(np.uint8 if len(ids) < 256 else "i4")
    organs = {}
    for place, label in enumerate(ids, 1):
        voxels = np.argwhere(places == place)
        organs[int(label)] = apply_affine(grid.affine, voxels[:: 1 + len(voxels) // _POINTS_PER_LABEL])
    return Scan(places, grid, labels.name), organs


def _check_same_extent(labels: Scan, scan: Scan) -> None:
    """Where a label map stops short of its image, organs would be learned as background."""
    low, high = labels.grid.bounds_in(scan.grid)
    slack = max(labels.grid.spacing.max(), scan.grid.spacing.max()) / scan.grid.spacing
    if (np.maximum(abs(low + 0.5), abs(high + 0.5 - scan.grid.shape)) > 0.99 * slack).any():
        raise InputError(
            f"{labels.name}: this label map, of {labels.grid.shape} voxels, does not cover the same region as "
            f"{scan.name}, of {scan.grid.shape}"
        )
