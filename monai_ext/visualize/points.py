"""Driving points on the fixed image."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.geometry import RAS_TO_LPS, Scan


def draw_driving_points(fixed: Scan, points: np.ndarray, path: str | Path, slabs: int = 6) -> None:
    """Save coronal slices, back to front, each with the `(N, 3)` points in LPS millimeters that lie nearest to it."""
    from matplotlib.figure import Figure  # It takes a third of a second to import.

    grid = fixed.grid.canonical()
    image = np.nan_to_num(fixed.resampled(grid))
    low, high = np.percentile(image, [1, 99.5])
    voxels = apply_affine(np.linalg.inv(RAS_TO_LPS @ grid.affine), points)
    edges = np.linspace(0.2, 0.8, slabs + 1) * grid.shape[1]
    figure = Figure(figsize=(12, 8), layout="constrained")
    for axes, back, front in zip(figure.subplots(2, -(-slabs // 2)).flat, edges, edges[1:], strict=False):
        plane = image[:, int((back + front) / 2)].T
        axes.imshow(plane, "gray", vmin=low, vmax=high, origin="lower", aspect=grid.spacing[2] / grid.spacing[0])
        near = voxels[(back <= voxels[:, 1]) & (voxels[:, 1] < front)]
        axes.scatter(near[:, 0], near[:, 2], s=5, c="red")
        axes.set(xlim=(grid.shape[0] - 0.5, -0.5), xticks=[], yticks=[], xlabel="right to left")
    figure.savefig(path, dpi=100)
