"""Carrying outlined lesions to another visit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from monai_ext.apps.lesions.growth import fitted_growth, signed_distances
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.metrics.regions import label_regions
from monai_ext.results import Registration
from monai_ext.results.volume_change import Body, close_ups, volume_changes

_LEAST_SEEN, _MOST_POINTS = 0.95, 2000
_LEAST_FIELD_VOXELS = 10
"""Across a lesion. A whole scan's field misses much of the change of a smaller one."""
_LEAST_SLICES, _MOST_DISAGREEMENT, _LEAST_SURE = 1.8, 1.7, 0.8
_CLEAR_CONTRAST, _FADED = 0.8, 0.4


@dataclass(frozen=True, eq=False)
class Lesion:
    """One label at one visit: its `outline`, a mask on a small box, and the reasons not to trust its figures."""

    outline: Scan | None
    volume_ml: float | None
    doubts: list[str] = field(default_factory=list)


def outlined(labels: Scan) -> dict[int, Lesion]:
    """The lesions of a label map, by their ids."""
    lesions = {}
    for label, region in label_regions(labels.array).items():
        start = np.array([span.start for span in region.box]) - 1
        mask = np.pad(region.mask, 1)
        outline = Scan(mask, labels.grid.box(start, start + mask.shape), labels.name)
        lesions[label] = Lesion(outline, region.size * _voxel_mm3(labels.grid) / 1000)
    return lesions


def carried(registration: Registration, layers: Sequence[Scan], wanted: set[int]) -> dict[int, Lesion]:
    """The `wanted` labels in the moving scan's `layers`, as they are in the fixed scan."""
    fixed, determinant, lesions = registration.fixed, registration.determinant(), {}
    for labels in layers:
        warped = Scan(registration.warp_labels(labels), fixed.grid, fixed.name)
        arrived, changes = outlined(warped), volume_changes(labels, warped, determinant, {})
        for label, before in outlined(labels).items():
            if label not in wanted:
                continue
            percent = changes[str(label)]["change_percent"]
            coarse = arrived[label].outline if label in arrived else None
            lesions[label] = _carried(registration, before, coarse, None if percent is None else 1 + percent / 100)
    return lesions


def places(outline: Scan) -> np.ndarray:
    """Return the `(N, 3)` centers of an outline's voxels, in LPS millimeters."""
    return np.asarray(apply_affine(RAS_TO_LPS @ outline.grid.affine, np.argwhere(outline.array)))


def values_at(scan: Scan, points: np.ndarray) -> np.ndarray:
    """Return `(N,)`: the voxels nearest to `(N, 3)` points in LPS millimeters; NaN outside the scan.

    Interpolating would mix the surroundings into a small lesion.
    """
    index = np.floor(apply_affine(np.linalg.inv(RAS_TO_LPS @ scan.grid.affine), points) + 0.5).astype(int)
    inside = ((index >= 0) & (index < scan.grid.shape)).all(1)
    values = np.full(len(points), np.nan)
    values[inside] = scan.array[*index[inside].T]
    return values


def _carried(registration: Registration, before: Lesion, outline: Scan | None, growth: float | None) -> Lesion:
    """`outline` and `growth` are the whole scan's field's, on which a close-up improves."""
    assert before.outline and before.volume_ml and registration.evidence
    points = places(before.outline)
    reached = registration.displacement.unmap_points(points[:: 1 + len(points) // _MOST_POINTS])
    seen = float(np.isfinite(values_at(registration.fixed, reached)).mean())
    doubts = [f"Only {100 * seen:.0f} % of the lesion lies within this visit's scan."] if seen < _LEAST_SEEN else []
    if seen and (bodies := close_ups(registration, before.outline).get(1)):
        growth, outline, own = _closely(registration, bodies)
        doubts += own
    elif seen and np.cbrt(6000 / np.pi * before.volume_ml) < _LEAST_FIELD_VOXELS * registration.evidence.voxel_mm:
        cause = "it has a long or a scattered shape" if registration.close_up else "the scans differ in contrast"
        doubts.append(f"The change may be larger: the lesion is small, and got no close-up because {cause}.")
    if not seen or outline is None or growth is None:
        return Lesion(None, None, doubts or ["The lesion is smaller than this visit's voxels."])
    earlier = _contrast(registration.moving, before.outline)
    if earlier > _CLEAR_CONTRAST and _contrast(registration.fixed, outline) < _FADED * earlier:
        doubts.append("The lesion no longer stands out from its surroundings; it may have gone.")
    return Lesion(outline, before.volume_ml * max(growth, 0), doubts)


def _closely(registration: Registration, bodies: list[Body]) -> tuple[float, Scan, list[str]]:
    """Return the bodies' joint growth, their outline in the fixed scan, and any doubt."""
    grid = registration.fixed.grid
    thickness = max(grid.spacing.max(), registration.moving.grid.spacing.max())
    sizes = np.array([body.outline.array.sum() * _voxel_mm3(body.outline.grid) for body in bodies])
    is_resolved = np.cbrt(6 / np.pi * sizes) >= _LEAST_SLICES * thickness
    free = np.array([body.growth() for body in bodies])
    fitted = np.array([fitted_growth(body, registration.moving, registration.fixed) for body in bodies])
    agree = (free / _MOST_DISAGREEMENT < fitted) & (fitted < free * _MOST_DISAGREEMENT)
    volumes, doubts = sizes * np.where(is_resolved & agree, fitted, free), []
    if np.average(is_resolved, weights=sizes) < _LEAST_SURE:
        doubts.append(f"The lesion is too small for its change to be measured in slices of {thickness:.1f} mm.")
    elif np.average(agree, weights=sizes) < _LEAST_SURE:
        doubts.append("Two ways of measuring the lesion's change disagree.")
    outline = _joined([_outline(body, volume, grid) for body, volume in zip(bodies, volumes, strict=True)])
    return float(volumes.sum() / sizes.sum()), outline, doubts


def _outline(body: Body, volume_mm3: float, grid: Grid) -> Scan:
    """A body on a box of the fixed `grid`: the voxels that come from deepest within it, as many as its volume needs."""
    close_up = body.to_fixed.fixed_grid
    low, high = close_up.moved(body.to_fixed.matrix).bounds_in(grid)
    box = grid.box(np.floor(low).astype(int), np.ceil(high).astype(int) + 1)
    sources = body.to_fixed.unmap_points(places(Scan(np.ones(box.shape, bool), box, "")))
    voxels = apply_affine(np.linalg.inv(RAS_TO_LPS @ close_up.affine), sources)
    distances = ndimage.map_coordinates(signed_distances(body).numpy(), voxels.T, order=1, mode="nearest")
    chosen = np.zeros(len(distances), bool)
    chosen[np.argsort(distances)[: max(1, round(volume_mm3 / _voxel_mm3(grid)))]] = True
    return Scan(chosen.reshape(box.shape), box, body.outline.name)


def _joined(parts: list[Scan]) -> Scan:
    """Masks on boxes of one grid, as one."""
    first = parts[0].grid
    voxels = np.concatenate([np.argwhere(one.array) + one.grid.index_map(first)[:3, 3].round() for one in parts])
    start = voxels.min(0).astype(int) - 1
    grid = first.box(start, voxels.max(0).astype(int) + 2)
    mask = np.zeros(grid.shape, bool)
    mask[*(voxels.astype(int) - start).T] = True
    return Scan(mask, grid, parts[0].name)


def _contrast(scan: Scan, outline: Scan) -> float:
    """Between an outline's voxels and those that touch it, over the deviation of both: 0 to about 2."""
    rim = Scan(ndimage.binary_dilation(outline.array) & ~outline.array, outline.grid, outline.name)
    inside, around = (
        values[np.isfinite(values)] for values in (values_at(scan, places(one)) for one in (outline, rim))
    )
    if not len(inside) or not len(around):
        return 0.0
    return float(abs(inside.mean() - around.mean()) / (np.concatenate([inside, around]).std() + 1e-12))


def _voxel_mm3(grid: Grid) -> float:
    return float(abs(np.linalg.det(grid.affine)))
