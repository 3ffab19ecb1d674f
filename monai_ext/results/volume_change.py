"""How much each label grew."""

from __future__ import annotations

from typing import Any

import numpy as np

from monai_ext.geometry import Scan
from monai_ext.metrics.regions import label_regions


def volume_changes(moving: Scan, warped: Scan, determinant: np.ndarray) -> dict[str, dict[str, Any]]:
    """For each label, its volume in the moving scan, and its change on the way to the fixed scan.

    The change comes from the `determinant`, moving over fixed volume on the grid of `warped`, averaged under the warped
    label; counting voxels would be too coarse for a lesion. A label that left the fixed scan has none.
    """
    moving_ml, fixed_ml = (scan.grid.volume / scan.array.size / 1000 for scan in (moving, warped))
    arrived, changes = label_regions(warped.array), {}
    for label, region in label_regions(moving.array).items():
        before = region.size * moving_ml
        change: dict[str, Any] = {"moving_ml": before, "change_ml": None, "change_percent": None, "seen_share": 0.0}
        if label in arrived:
            shrinkage = determinant[arrived[label].box][arrived[label].mask]
            seen, growth = float(shrinkage.sum()) * fixed_ml, 1 / float(shrinkage.mean()) - 1
            change |= {
                "change_ml": before * growth,
                "change_percent": 100 * growth,
                "seen_share": min(seen / before, 1),
            }
        changes[str(label)] = change
    return changes
