"""How much each label grew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from monai_ext.fields import jacobian_determinant
from monai_ext.geometry import Scan, SpatialTransform
from monai_ext.metrics.regions import Region, label_regions
from monai_ext.results.registration import Registration

_SMALL_VOXELS = 22
"""A body whose box spans fewer of the field's voxels gets a close-up."""
_MOST_CLOSE_UPS, _MOST_BETWEEN_STRANGERS = 200, 4
_WITH_RIM = 1.35


@dataclass(frozen=True, eq=False)
class Body:
    """One connected part of a moving label: its `outline`, and the way `to_fixed` that a close-up found for it."""

    outline: Scan
    to_fixed: SpatialTransform

    def growth(self) -> float:
        """Its volume in the fixed scan over that in the moving one."""
        excess = jacobian_determinant(self.to_fixed.field)[0, 0].numpy() - 1
        # Blur spreads the growth across the outline, so a rim counts toward it.
        return 1 + _WITH_RIM * float(excess[self.inside(_WITH_RIM)].mean())

    def inside(self, size: float) -> np.ndarray:
        """The outline on the close-up's grid without its steps, with `size` times its volume."""
        grid, own = self.to_fixed.fixed_grid, self.outline.grid
        padded = ndimage.gaussian_filter(np.pad(self.outline.array, 3).astype(np.float32), 0.7)
        soft = Scan(padded, own.box([-3] * 3, np.add(own.shape, 3)), "").resampled(grid)
        return np.asarray(soft >= np.quantile(soft, 1 - size * self.outline.array.mean() * own.volume / grid.volume))


def close_ups(registration: Registration, labels: Scan) -> dict[int, list[Body]]:
    """For each of the moving `labels` that consists of small bodies, such as lesions, those registered closely."""
    if registration.close_up is None or registration.evidence is None:
        return {}
    side = _SMALL_VOXELS * registration.evidence.voxel_mm
    room = _MOST_CLOSE_UPS if registration.evidence.is_one_subject else _MOST_BETWEEN_STRANGERS
    small, count = {}, 0
    for label, region in label_regions(labels.array).items():
        if region.size * _voxel_ml(labels) * 1000 < side**3:
            outlines = _bodies(labels, region)
            if all(np.max(one.grid.shape * one.grid.spacing) < side for one in outlines):
                small[label], count = outlines, count + len(outlines)
        if count > room:  # A parcellation rather than lesions.
            return {}
    return {label: [Body(one, registration.close_up(one.grid)) for one in own] for label, own in small.items()}


def volume_changes(
    moving: Scan, warped: Scan, determinant: np.ndarray, bodies: dict[int, list[Body]], fixed: Sequence[Scan] = ()
) -> dict[str, dict[str, Any]]:
    """For each label, its volume in the moving scan, and its change on the way to the fixed scan.

    The change comes from its `bodies`, or else from the `determinant`, moving over fixed volume on the grid of
    `warped`, averaged under the warped label; counting voxels would be too coarse. A label that left the fixed scan has
    none. The volume in any of the `fixed` label maps stands beside it.
    """
    arrived, changes = label_regions(warped.array), {}
    outlined = {key: one.size * _voxel_ml(scan) for scan in fixed for key, one in label_regions(scan.array).items()}
    for label, region in label_regions(moving.array).items():
        before = region.size * _voxel_ml(moving)
        change: dict[str, Any] = {"moving_ml": before, "change_ml": None, "change_percent": None, "seen_share": 0.0}
        if label in arrived:
            shrinkage = determinant[arrived[label].box][arrived[label].mask]
            ratio = mean_growth(bodies[label]) if label in bodies else 1 / float(shrinkage.mean())
            change |= {
                "change_ml": before * (ratio - 1),
                "change_percent": 100 * (ratio - 1),
                "seen_share": min(float(shrinkage.sum()) * _voxel_ml(warped) / before, 1),
                "close_up": label in bodies,
            }
        if label in outlined:
            after = outlined[label]
            change |= {"fixed_ml": after, "outlined_change_percent": 100 * (after / before - 1)}
        changes[str(label)] = change
    return changes


def mean_growth(bodies: list[Body]) -> float:
    """Their joint volume in the fixed scan over that in the moving one."""
    return float(np.average([one.growth() for one in bodies], weights=[one.outline.array.sum() for one in bodies]))


def _bodies(labels: Scan, region: Region) -> list[Scan]:
    corner = np.array([span.start for span in region.box])
    parts = label_regions(ndimage.label(region.mask, np.ones((3, 3, 3)))[0]).values()
    starts = [corner + [span.start for span in part.box] for part in parts]
    return [
        Scan(part.mask, labels.grid.box(start, start + part.mask.shape), labels.name)
        for part, start in zip(parts, starts, strict=True)
    ]


def _voxel_ml(scan: Scan) -> float:
    return scan.grid.volume / scan.array.size / 1000
