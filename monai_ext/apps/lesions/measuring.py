"""Everything that is found out about one visit."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.apps.lesions.carrying import Lesion, carried, outlined, places, values_at
from monai_ext.apps.lesions.table import Visit
from monai_ext.apps.pairs import reported
from monai_ext.apps.votes import label_type
from monai_ext.batch import folder_names
from monai_ext.data.label_layers import LabelLayers
from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.geometry.affines import nearest_rotation
from monai_ext.io import Displacement, read_scan
from monai_ext.io.nifti import write_image
from monai_ext.job import REPORT
from monai_ext.registrar import Registrar
from monai_ext.visualize.heading import Heading, short_names

INDEX, LABELS = "index.html", "labels.nii.gz"
_LEAST_COVERED = 0.95
_OMITTED = "This visit's label map lacks the lesion, so it was carried; it may have gone."


def map_files(visit: Visit) -> dict[str, str]:
    """The file that each of a visit's maps is written to once it is aligned."""
    names = folder_names(visit.maps, ([name] for name in visit.maps))
    return {name: f"map_{safe}.nii.gz" for name, safe in zip(visit.maps, names, strict=True)}


def reports(origins: Mapping[Visit, set[int]]) -> list[str]:
    """One for each earlier visit that is registered."""
    return [f"report_{number}.html" if number > 1 else REPORT for number in range(1, len(origins) + 1)]


def read_visit(visit: Visit) -> tuple[Scan, LabelLayers]:
    """Its image, and any labels."""
    scan = read_scan(visit.image)
    return scan, visit.label.read(scan) if visit.label else LabelLayers([], {})


def measure(
    registrar: Registrar, visit: Visit, origins: Mapping[Visit, set[int]], title: str, folder: Path
) -> dict[str, Any]:
    """Write a visit's outlines, aligned maps and reports into `folder`, and return its figures.

    `origins` are the earlier visits, the first one first, each with the lesions that it was the first to outline.
    The reports have the `title`.
    """
    scan, labels = read_visit(visit)
    lesions = {label: one for layer in labels.layers for label, one in outlined(layer).items()}
    rows: dict[int, dict[str, Any]] = {label: {"outline": "given", "doubts": [], "notes": []} for label in lesions}
    turn = np.eye(3)
    for (origin, ids), report in zip(origins.items(), reports(origins), strict=True):
        if not (wanted := ids - lesions.keys()) and report != REPORT:
            continue
        moving, moving_labels = read_visit(origin)
        registration = registrar(scan, moving)
        heading = Heading(*short_names(visit.image, origin.image), title, f"../{INDEX}")
        verdict = reported(registration, folder / report, moving_labels, heading)
        if report == REPORT:
            turn = nearest_rotation(registration.displacement.matrix).T
        omitted = [_OMITTED] if visit.label else []
        for label, lesion in (carried(registration, moving_labels.layers, wanted) if wanted else {}).items():
            doubts = verdict["doubts"] + omitted + lesion.doubts
            lesions[label] = lesion
            rows[label] = {"outline": "carried", "doubts": doubts, "notes": verdict["notes"], "report": report}
    outlines = {label: lesion.outline for label, lesion in lesions.items() if lesion.outline}
    for label, lesion in lesions.items():
        rows[label] |= _geometry(lesion)
    for name, file in map_files(visit).items():
        values = read_scan(visit.maps[name])
        alignment, doubts = _aligned(registrar, scan, values)
        write_image(folder / file, alignment.warp_image(values), scan.grid)
        for label, outline in outlines.items():
            figures, gaps = _statistics(name, values_at(values, alignment.map_points(places(outline))))
            rows[label] |= figures | {"doubts": rows[label]["doubts"] + [f"{name}: {one}" for one in doubts + gaps]}
    write_image(folder / LABELS, _painted(outlines, scan.grid), scan.grid)
    return {"lesions": {str(label): rows[label] for label in sorted(rows)}, "turn": turn.tolist()}


def _geometry(lesion: Lesion) -> dict[str, Any]:
    """The center is in RAS millimeters: the centroid or, if a scattered lesion lacks that, its nearest voxel."""
    if lesion.outline is None:
        return {"volume_ml": None}
    points = places(lesion.outline) @ RAS_TO_LPS[:3, :3]
    center = points.mean(0)
    if values_at(lesion.outline, center[None] @ RAS_TO_LPS[:3, :3])[0] != 1:
        center = points[np.linalg.norm(points - center, axis=1).argmin()]
    reach = float(np.linalg.norm(points - center, axis=1).max())
    return {"volume_ml": lesion.volume_ml, "center": center.tolist(), "reach_mm": reach}


def _aligned(registrar: Registrar, scan: Scan, values: Scan) -> tuple[Displacement, list[str]]:
    """The way from a visit's image to one of its maps. Both are of one examination, so in doubt the headers hold."""
    try:
        registration = registrar(scan, values, stop_after="rigid")
        causes = registration.doubts() + registration.notes()
    except InputError as error:  # Such as a map of one value.
        causes = [f"{error}."]
    if causes:
        return Displacement(None, scan.grid), [f"it could not be aligned, and lies where its header says. {causes[0]}"]
    return registration.displacement, []


def _statistics(name: str, values: np.ndarray) -> tuple[dict[str, float], list[str]]:
    known = values[np.isfinite(values)]
    share = len(known) / len(values)
    gaps = [f"it has values for only {100 * share:.0f} % of the lesion."] if share < _LEAST_COVERED else []
    return {f"mean_{name}": float(known.mean()), f"median_{name}": float(np.median(known))} if share else {}, gaps


def _painted(outlines: Mapping[int, Scan], grid: Grid) -> np.ndarray:
    """One label map on `grid`. Where outlines overlap, the smaller one shows."""
    labels = np.zeros(grid.shape, label_type(outlines), order="F")
    whole = Scan(labels, grid, "")
    for label, outline in sorted(outlines.items(), key=lambda one: -one[1].array.mean() * one[1].grid.volume):
        part = whole.around(outline.grid)
        part.array[outline.resampled(part.grid, nearest=True)] = label
    return labels
