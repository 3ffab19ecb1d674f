"""The mean of scans that have been brought onto one grid, and of their labels."""

from __future__ import annotations

import numpy as np
import torch

from monai_ext.apps.subjects import warped_data
from monai_ext.apps.votes import Votes, label_type
from monai_ext.fields import smooth
from monai_ext.geometry import Grid, Scan, SpatialTransform
from monai_ext.metrics.deformation import determinant_map
from monai_ext.metrics.regions import label_regions

_MOST_CORRECTION = 2.0


def brightness(scan: Scan) -> float | None:
    """The mean of a scan's brighter part; `None` if it has clearly negative values, and so a fixed scale, as CT has."""
    values = scan.array[::2, ::2, ::2].astype(np.float32)
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [1, 99])
    return None if low < -0.1 * high or values.max() <= 0 else float(values[values >= values.mean()].mean())


class Average:
    """Takes one scan at a time. Each counts only where it has data."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._sum, self._coverage, self._labeled = (np.zeros(grid.shape, np.float32, order="F") for _ in range(3))
        self._votes = Votes(grid.shape)

    def add(self, transform: SpatialTransform, scan: Scan, gain: float, labels: Scan | None) -> None:
        """`transform` goes from this grid to the scan, whose values are multiplied by `gain`."""
        values = warped_data(scan, transform)
        has_data = np.isfinite(values)
        self._sum += np.where(has_data, gain * values, 0)
        self._coverage += has_data
        if labels:
            warped = self.grid.joined(transform.pull(labels, "nearest"), labels.array.dtype)
            self._votes.add(warped, torch.from_numpy(_tissue_volumes(transform, labels, warped) * has_data))
            self._labeled += has_data

    def image(self, least: int, outside: float | None = None) -> np.ndarray:
        """Where fewer than `least` scans have data, it holds `outside` or else its lowest value."""
        mean, covered = self._sum / np.maximum(self._coverage, 1), self._coverage >= least
        return np.where(
            covered, mean, np.float32(mean[covered].min(initial=mean.max()) if outside is None else outside)
        )

    def labels(self) -> np.ndarray:
        """Each label gets its likeliest voxels, as many as its mean volume needs. A vote would shrink small organs."""
        shares = self._votes.shares(margin=2)
        result = np.zeros(self.grid.shape, label_type(shares))
        if not shares:
            return result
        mean_volumes = self._votes.total.numpy() / np.maximum(self._labeled, 1)
        room = {
            label: round(float((share.numpy() * mean_volumes[box]).sum())) for label, (box, share) in shares.items()
        }
        claims = {}
        for label, (box, share) in shares.items():
            inside = share.numpy() > 0
            places = np.ravel_multi_index((np.argwhere(inside) + [span.start for span in box]).T, result.shape)
            # The blur only breaks ties, toward the middle.
            ranks = np.argsort(-(share + 0.1 * smooth(share, 1.0)).numpy()[inside], kind="stable")
            claims[label] = places[ranks], share.numpy()[inside][ranks]
        _assign(result.reshape(-1), claims, room)
        return result


def _tissue_volumes(transform: SpatialTransform, labels: Scan, warped: np.ndarray) -> np.ndarray:
    """Return `(I, J, K)` on the fixed grid: how much of the scan each voxel stands for, in voxels of that grid.

    The nearest voxels sample a small organ roughly, so one that arrives whole is scaled to its true volume.
    """
    volumes, own = determinant_map(transform.field).clip(0), label_regions(labels.array)
    unit = abs(np.linalg.det(labels.grid.index_map(transform.fixed_grid)))
    for label, region in label_regions(warped).items():
        is_cut = any(span.start == 0 or span.stop == size for span, size in zip(region.box, warped.shape, strict=True))
        if not is_cut and (sampled := volumes[region.box][region.mask].sum()):
            volumes[region.box][region.mask] *= min(own[label].size * unit / sampled, _MOST_CORRECTION)
    return volumes


def _assign(result: np.ndarray, claims: dict[int, tuple[np.ndarray, np.ndarray]], room: dict[int, int]) -> None:
    """Each label asks for its voxels in turn, and the higher share wins a contested one, until all have their room."""
    held, asked = np.zeros(len(result), np.float32), dict.fromkeys(claims, 0)
    while lacking := [label for label in claims if room[label] > 0 and asked[label] < len(claims[label][0])]:
        for label in lacking:
            places, shares = (part[asked[label] : asked[label] + room[label]] for part in claims[label])
            asked[label], won = asked[label] + len(places), shares > held[places]
            for loser, count in zip(*np.unique(result[places[won]], return_counts=True), strict=True):
                if loser:
                    room[int(loser)] += int(count)
            result[places[won]], held[places[won]] = label, shares[won]
            room[label] -= int(won.sum())
