"""Slices through each lesion, turned and shifted to lie alike at every visit, and never deformed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from monai_ext.apps.lesions.measuring import LABELS, map_files
from monai_ext.apps.lesions.table import Visit
from monai_ext.batch import Outcome
from monai_ext.geometry import Grid, Scan
from monai_ext.geometry.affines import nearest_rotation
from monai_ext.io import read_grid, read_scan
from monai_ext.visualize.lesion_tiles import PLANES, Tile

_PIXELS, _LEAST_WIDTH_MM, _ROOM = 96, 40.0, 1.8


def cut_tiles(visits: Sequence[Visit], outcomes: Sequence[Outcome]) -> dict[tuple[str, str], list[Tile]]:
    """By label and visit: the image in three planes, and each map in the first. One scan is in memory at a time."""
    widths: dict[str, float] = {}
    for outcome in outcomes:
        for label, lesion in outcome.result.get("lesions", {}).items():
            widths[label] = max(widths.get(label, _LEAST_WIDTH_MM), 2 * _ROOM * lesion.get("reach_mm", 0))
    done = [(visit, outcome) for visit, outcome in zip(visits, outcomes, strict=True) if not outcome.error]
    axes = nearest_rotation(read_grid(done[0][1].path / LABELS).canonical().affine) if done else np.eye(3)
    tiles: dict[tuple[str, str], list[Tile]] = {}
    for visit, outcome in done:
        labels, turned = read_scan(outcome.path / LABELS), np.array(outcome.result["turn"]) @ axes
        maps = ((name, outcome.path / file) for name, file in map_files(visit).items())
        for name, path in ((None, visit.image), *maps):
            scan = read_scan(path)
            for label, lesion in outcome.result["lesions"].items():
                for plane in list(PLANES)[: 1 if name else 3] if "center" in lesion else ():
                    grid = _slice(lesion, turned @ PLANES[plane].axes, widths[label])
                    tile = Tile(plane, name, *_cut(scan, labels, int(label), grid), widths[label])
                    tiles.setdefault((label, visit.name), []).append(tile)
    return tiles


def _slice(lesion: Mapping[str, Any], axes: np.ndarray, width: float) -> Grid:
    """One layer of pixels around a lesion's center; the columns of `axes` point down, right and away."""
    steps = axes * width / _PIXELS
    return Grid((_PIXELS, _PIXELS, 1), from_matvec(steps, lesion["center"] - steps[:, :2].sum(1) * (_PIXELS - 1) / 2))


def _cut(scan: Scan, labels: Scan, label: int, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The values, NaN outside the scan, and the lesion's share in each pixel."""
    ids = labels.around(grid)
    values = grid.joined(scan.around(grid).resampled_slabs(grid, fill=np.nan), np.float32)
    return values[..., 0], Scan(ids.array == label, ids.grid, "").resampled(grid)[..., 0]
