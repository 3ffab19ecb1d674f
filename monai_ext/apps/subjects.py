"""The scans of a data set, as atlases or as the members of a template."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ext.apps.label_files import LabelFile, SharedNames
from monai_ext.batch import folder_names
from monai_ext.data.listing import list_scans, scan_name
from monai_ext.geometry import Scan, SpatialTransform
from monai_ext.inferers import prepare_volume
from monai_ext.io.output_folder import OutputFolder


@dataclass(frozen=True, eq=False)
class Subject:
    """A `name` that is safe for a folder, the `files` of its `image` and of any `label` and `mask`, and its labels."""

    name: str
    files: dict[str, Path]
    label_file: LabelFile | None

    def labels(self, scan: Scan) -> Scan | None:
        """Where segments overlap, the smaller one shows."""
        return self.label_file.read(scan).flattened() if self.label_file else None


def list_subjects(source: Path, output: OutputFolder) -> tuple[list[Subject], SharedNames]:
    """In any layout that `list_scans` takes."""
    output.check_outside(source)
    entries = list_scans(source)
    names = ("_".join(filter(None, (entry.get("patient"), scan_name(entry["image"])))) for entry in entries)
    subjects, shared = [], SharedNames()
    for name, entry in zip(folder_names(names, ([entry["image"]] for entry in entries)), entries, strict=True):
        files = {role: Path(str(path)) for role in ("image", "label", "mask") if (path := entry.get(role))}
        subjects.append(Subject(name, files, shared.add(files["label"], files["image"]) if "label" in files else None))
    return subjects, shared


def warped_data(scan: Scan, transform: SpatialTransform) -> np.ndarray:
    """A scan on a transform's fixed grid, float32: NaN beyond it, and wherever it is only padding."""
    volume, grid = prepare_volume(scan), transform.fixed_grid
    has_data = Scan(volume.mask[0, 0].numpy() - 0.99, volume.grid, scan.name)
    values, inside = (grid.joined(transform.pull(one), np.float32) for one in (scan, has_data))
    values[inside <= 0] = np.nan
    return values
