"""Labeling a scan from several atlases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ext.apps.fusion import LabelFusion, WarpedAtlas
from monai_ext.apps.label_files import NAMES
from monai_ext.apps.pairs import bundle_options, judged, usable, verdict_row
from monai_ext.apps.subjects import Subject, list_subjects, warped_data
from monai_ext.batch import Batch, Outcome, Step
from monai_ext.errors import InputError
from monai_ext.geometry import Scan
from monai_ext.inferers import prepare_volume
from monai_ext.io import read_scan
from monai_ext.io.nifti import write_image
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.job import REPORT, WARPED, WARPED_LABEL
from monai_ext.registrar import Registrar
from monai_ext.terminal import notify, progress_bar

CONFIDENCE, TABLE, LABELS = "confidence.nii.gz", "atlases.csv", "labels.nii.gz"
OUTPUTS = NAMES, CONFIDENCE, TABLE, LABELS
_MARGIN_VOXELS = 4


def segment(
    target: str | Path,
    atlases: str | Path,
    output_dir: str | Path,
    *,
    series: int | None = None,
    volume: int | None = None,
    keep_doubtful: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Do what `monai-ext segment` does, with its options, and return the rows of `atlases.csv`."""
    bundle = bundle_options("segment", output_dir, options)
    target, folder = Path(target), OutputFolder(output_dir, "segment", OUTPUTS, signed=False)
    scan = cache(partial(read_scan, target, "target", series, volume, "--"))
    scan()
    listed, names = list_subjects(Path(atlases), folder)
    subjects = _atlases(listed, Path(atlases), target)
    batch = Batch(Path(atlases), folder, bundle)
    steps = [
        Step(
            one.name,
            Step.at(folder.path / "atlases" / one.name, WARPED, WARPED_LABEL, REPORT),
            partial(_warp, batch.registrar, scan, one),
            {"target": target, **one.files},
            options=[f"series {series}", f"volume {volume}", *one.label_file.flags()],
        )
        for one in subjects
        if one.label_file
    ]
    with batch.claimed(steps):
        outcomes = batch.finish(steps, "Registering")
        rows = [{"atlas": one.step.name} | verdict_row(one, keep_doubtful) for one in outcomes]
        kept = usable(outcomes, keep_doubtful, "atlases")

        def write(scratch: Path) -> None:
            _fuse(scan(), kept, batch.registrar.pipeline.device, scratch)
            write_table(scratch / TABLE, rows)
            names.write(scratch)

        batch.conclude(write, outcomes, [repr(rows), repr(names.names)], {"target": target})
    return rows


def _atlases(subjects: list[Subject], source: Path, target: Path) -> list[Subject]:
    others = [one for one in subjects if not one.files["image"].samefile(target)]
    if len(others) < len(subjects):
        notify(f"{target}: it is one of the atlases, and is left out of them")
    for one in others:
        if "label" not in one.files:
            raise InputError(f"{one.files['image']}: this atlas has no label map")
    if not others:
        raise InputError(f"{source}: it holds no atlas but the target")
    return others


def _warp(registrar: Registrar, target: Callable[[], Scan], atlas: Subject, folder: Path) -> dict[str, Any]:
    scan = read_scan(atlas.files["image"])
    labels = atlas.labels(scan)
    assert labels
    if not labels.array.any():
        raise InputError(f"{labels.name}: it holds no label")
    registration = registrar(target(), scan, None, atlas.files.get("mask"))
    assert registration.evidence
    grid, warped = registration.fixed.grid, registration.warp_labels(labels)
    write_image(folder / WARPED, warped_data(scan, registration.displacement), grid)
    write_image(folder / WARPED_LABEL, warped, grid)
    spans = [np.flatnonzero(warped.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    return judged(registration, folder) | {
        "box": [[int(span[0]), int(span[-1]) + 1] for span in spans if len(span)],
        "voxel_mm": float(registration.evidence.voxel_mm),
        "same_contrast": bool(registration.evidence.same_contrast and not registration.evidence.inverted),
    }


def _fuse(target: Scan, outcomes: list[Outcome], device: torch.device, folder: Path) -> None:
    """Beyond the box around all labels, the confidence is 1 wherever an atlas has data."""
    grid, voxel_mm = target.grid, float(np.median([one.result["voxel_mm"] for one in outcomes]))
    boxes = np.array([one.result["box"] for one in outcomes if one.result["box"]])
    if not len(boxes):
        raise InputError(f"{target.name}: none of the atlases' labels lies within it")
    margin = np.ceil(_MARGIN_VOXELS * voxel_mm / grid.spacing).astype(int)
    start, stop = np.maximum(boxes[..., 0].min(0) - margin, 0), np.minimum(boxes[..., 1].max(0) + margin, grid.shape)
    confidence = np.zeros(grid.shape, np.float32, order="F")

    def atlases() -> Iterator[WarpedAtlas]:
        for one in progress_bar("Fusing", True, outcomes):
            image = read_scan(one.path / WARPED)
            confidence[np.isfinite(image.array)] = 1
            yield WarpedAtlas(image, read_scan(one.path / WARPED_LABEL), one.result["same_contrast"])

    inside, shares = LabelFusion()(prepare_volume(target, None, device), atlases(), grid.box(start, stop), voxel_mm)
    labels, box = np.zeros(grid.shape, inside.dtype, order="F"), tuple(map(slice, start, stop))
    labels[box], confidence[box] = inside, shares
    write_image(folder / LABELS, labels, grid)
    write_image(folder / CONFIDENCE, confidence, grid)
