"""Registering one pair from files to an output folder; the command line and `monai.bundle run` both end here."""

from __future__ import annotations

import json
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.data import Scan, read_labels, read_landmarks, read_scan
from monai_ext.data.writing import staged, write_displacement, write_image
from monai_ext.errors import InputError, exit_on_input_error
from monai_ext.inferers import RegistrationPipeline
from monai_ext.metrics import deformation_metrics
from monai_ext.scoring import score_labels, score_landmarks, score_similarity

OUTPUTS = DISPLACEMENT, WARPED, WARPED_LABEL, METRICS = (
    "displacement.nii.gz",
    "warped.nii.gz",
    "warped_label.nii.gz",
    "metrics.json",
)


@dataclass(frozen=True)
class RegistrationJob:
    """The files of one registration. Masks steer the result; labels and landmarks are only carried and scored."""

    fixed: str | Path
    moving: str | Path
    output_dir: str | Path
    fixed_label: str | Path | None = None
    moving_label: str | Path | None = None
    fixed_mask: str | Path | None = None
    moving_mask: str | Path | None = None
    fixed_landmarks: str | Path | None = None
    moving_landmarks: str | Path | None = None

    def run(self, pipeline: RegistrationPipeline) -> dict[str, Any]:
        """Check every input, register, write all the outputs or none, and return the metrics."""
        self._check_options()
        fixed, moving = read_scan(self.fixed), read_scan(self.moving)
        fixed_mask, moving_mask = (read_scan(path) if path else None for path in (self.fixed_mask, self.moving_mask))
        fixed_label, moving_label = _labels_of(fixed, self.fixed_label), _labels_of(moving, self.moving_label)
        landmarks = self._read_landmarks(fixed, moving)

        registration = pipeline(fixed, moving, fixed_mask, moving_mask)

        folder = Path(self.output_dir)
        with pipeline.progress_bar("Scoring and writing", 4) as bar, staged(folder) as scratch:
            metrics: dict[str, Any] = {
                "similarity": score_similarity(registration, fixed_mask, moving_mask),
                **deformation_metrics(registration.field),
            }
            if landmarks:
                metrics["landmarks"] = score_landmarks(registration, *landmarks)
            bar.update()
            write_displacement(scratch / DISPLACEMENT, registration.field, fixed.grid)
            bar.update()
            write_image(scratch / WARPED, registration.warp_image(), fixed.grid)
            bar.update()
            if moving_label:
                warped_label = Scan(registration.warp_labels(moving_label), fixed.grid, WARPED_LABEL)
                write_image(scratch / WARPED_LABEL, warped_label.array, fixed.grid)
                if fixed_label:
                    metrics["overlap"] = score_labels(fixed_label, moving_label, warped_label)
            bar.update()
            (scratch / METRICS).write_text(json.dumps(metrics, indent=2) + "\n")
            # An earlier result's labels would pass for this one's.
            (folder / WARPED_LABEL).unlink(missing_ok=True)
        return metrics

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """As `run`, for a bundle's config: bad input ends the process with a message instead of a traceback."""
        with exit_on_input_error():
            self.run(pipeline)

    def _check_options(self) -> None:
        for option in ("fixed", "moving", "output_dir"):
            if not getattr(self, option):
                raise InputError(f"--{option} is required")
        for option, value in vars(self).items():
            if not isinstance(value, (str, Path, type(None))) or value == "":
                raise InputError(f"--{option} must be a path, got {value!r}; put ./ before a name that is a number")
        if self.fixed_label and not self.moving_label:
            raise InputError("--fixed_label needs --moving_label to be compared with")
        if bool(self.fixed_landmarks) != bool(self.moving_landmarks):
            raise InputError("--fixed_landmarks and --moving_landmarks go together")
        if Path(self.output_dir).is_file():
            raise InputError(f"{self.output_dir}: the output folder is a file")
        outputs = {Path(self.output_dir, name).resolve() for name in OUTPUTS}
        for path in filter(None, astuple(self)):
            if Path(path).resolve() in outputs:
                raise InputError(f"{path}: this input would be overwritten; choose another --output_dir")

    def _read_landmarks(self, fixed: Scan, moving: Scan) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.fixed_landmarks:
            return None
        here = read_landmarks(self.fixed_landmarks, fixed, "fixed")
        there = read_landmarks(self.moving_landmarks, moving, "moving")
        if len(here) != len(there):
            raise InputError(
                f"{self.fixed_landmarks} has {len(here)} points but {self.moving_landmarks} has {len(there)}"
            )
        return here, there


def _labels_of(scan: Scan, path: str | Path | None) -> Scan | None:
    if path is None:
        return None
    labels = read_labels(path)
    low, high = labels.grid.bounds_in(scan.grid)
    if (high < 0).any() or (low > scan.grid.shape).any():
        raise InputError(f"{path}: its header places it outside {scan.name}")
    return labels
