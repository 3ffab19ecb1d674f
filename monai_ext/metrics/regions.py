"""The labels of a label map, each in its own small box."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects


@dataclass(frozen=True, eq=False)
class Region:
    """One label: the `box` around it in the label map, and its `mask` within that box."""

    box: tuple[slice, ...]
    mask: np.ndarray

    @property
    def size(self) -> int:
        """In voxels."""
        return int(np.count_nonzero(self.mask))

    def centroid(self) -> np.ndarray:
        """In voxels of the label map."""
        profiles = (self.mask.sum(others) for others in ((1, 2), (0, 2), (0, 1)))
        return np.array([np.average(np.r_[span], weights=p) for span, p in zip(self.box, profiles, strict=True)])

    def surface(self) -> np.ndarray:
        """Return the `(N, 3)` indices of the voxels with a face that is not on another of this label's."""
        padded, interior = np.pad(self.mask, 1), self.mask.copy(order="K")
        for axis in range(3):
            for side in (slice(0, -2), slice(2, None)):
                interior &= padded[tuple(side if other == axis else slice(1, -1) for other in range(3))]
        return np.argwhere(self.mask ^ interior) + [span.start for span in self.box]


def label_regions(labels: np.ndarray) -> dict[int, Region]:
    """Each label other than 0, by its id."""
    if labels.flags.f_contiguous and not labels.flags.c_contiguous:  # Walking against the memory order is slow.
        return {label: Region(one.box[::-1], one.mask.T) for label, one in label_regions(labels.T).items()}
    if labels.dtype == np.uint8:
        ids, places = np.arange(1, 256), labels
    else:
        occupied = labels != 0
        ids = np.unique(labels[occupied])
        places = np.zeros(labels.shape, np.min_scalar_type(len(ids)))
        places[occupied] = np.searchsorted(ids, labels[occupied]) + 1
    boxes = zip(ids, find_objects(places), strict=False)
    return {int(label): Region(box, labels[box] == label) for label, box in boxes if box}
