"""The labels as a report shows them: on its grid, each with a name, a color and a place."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from monai_ext.geometry import RAS_TO_LPS, Scan, SpatialTransform
from monai_ext.io.label_names import LabelName, hex_color
from monai_ext.metrics.regions import Region, label_regions
from monai_ext.results.warped_pair import WarpedPair

_FIRST_COLORS = "ff5252 3cd06a ffe119 5b8cff ff9130 c77dff 42e4f4 ff4fd8 b6f542 ffbfd4 1fa89c c8965a aaffc3 b8c4ff"
_GOLDEN_TURN = (5**0.5 - 1) / 2


class ShownLabel(NamedTuple):
    """`place` is a voxel of the report's grid in the label, or `None` if it is not on it; `span` is its width there."""

    id: int
    name: str
    color: str
    place: list[int] | None
    span: int


class Outlines(NamedTuple):
    """The layers of `fixed`, `before` and `after` hold each label's position in `labels`, counted from 1."""

    labels: list[ShownLabel]
    layers: dict[str, list[np.ndarray]]


def outlines_on(
    pair: WarpedPair, fixed: Sequence[Scan], moving: Sequence[Scan], names: Mapping[int, LabelName]
) -> Outlines:
    own_ids = {scan: _ids(scan) for scan in (*fixed, *moving)}
    ids = sorted(set().union(*own_ids.values()))
    as_placed, registered = SpatialTransform(None, pair.grid), SpatialTransform(pair.field.cpu(), pair.grid)
    roles = {"fixed": (fixed, as_placed), "before": (moving, as_placed), "after": (moving, registered)}
    layers = {
        role: [_numbered(scan, own_ids[scan], ids, transform) for scan in scans]
        for role, (scans, transform) in roles.items()
    }
    shown = {key: one for layer in layers["after"] + layers["fixed"] for key, one in label_regions(layer).items()}
    labels = []
    for number, key in enumerate(ids, 1):
        name, color = names.get(key, LabelName(f"Label {key}"))
        place, span = (_middle(shown[number]), max(shown[number].mask.shape)) if number in shown else (None, 0)
        labels.append(ShownLabel(key, name, color or label_color(key), place, span))
    return Outlines(labels, layers)


def label_color(key: int) -> str:
    """The same in every report, bright enough for a scan, and far from those of the next ids."""
    if 1 <= key <= len(first := _FIRST_COLORS.split()):
        return f"#{first[key - 1]}"
    shades = colorsys.hls_to_rgb(key * _GOLDEN_TURN % 1, (0.5, 0.62, 0.74)[key % 3], 0.95)
    return hex_color([255 * part for part in shades])


def _ids(labels: Scan) -> set[int]:
    values = labels.array.ravel("K")
    # Only where a run begins, which is a small share of the voxels.
    return {int(key) for key in (values[0], *np.unique(values[1:][values[1:] != values[:-1]])) if key}


def _numbered(labels: Scan, own_ids: set[int], ids: list[int], transform: SpatialTransform) -> np.ndarray:
    grid = transform.fixed_grid
    values = labels.resampled(grid, transform.vectors, nearest=True)
    numbers = ((np.searchsorted(ids, values) + 1) * (values != 0)).astype(np.uint8 if len(ids) < 256 else np.uint32)
    # A lesion that falls between the report's voxels gets one of them.
    counts = np.bincount(numbers.ravel("K"), minlength=len(ids) + 1)
    if missed := {n: key for n, key in enumerate(ids, 1) if key in own_ids and not counts[n]}:
        regions = label_regions(labels.array)
        points = apply_affine(RAS_TO_LPS @ labels.grid.affine, [regions[key].centroid() for key in missed.values()])
        voxels = apply_affine(np.linalg.inv(RAS_TO_LPS @ grid.affine), transform.unmap_points(points)).round()
        for number, voxel in zip(missed, voxels, strict=True):
            if ((voxel >= 0) & (voxel < grid.shape)).all():
                numbers[*voxel.astype(int)] = number
    return np.asarray(numbers)


def _middle(region: Region) -> list[int]:
    """The voxel nearest to the centroid, which for a bent organ lies outside it."""
    voxels = np.argwhere(region.mask) + [span.start for span in region.box]
    return list(voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()].tolist())
