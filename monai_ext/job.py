"""Registering one pair from files to an output folder; the command line and `monai.bundle run` both end here."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_ext.data.field_files import write_displacement
from monai_ext.data.nifti import write_nifti
from monai_ext.data.writing import check_not_input, remove_leftovers, staged, write_image
from monai_ext.displacement import Displacement
from monai_ext.errors import InputError, exit_on_input_error
from monai_ext.inferers import RegistrationPipeline
from monai_ext.inputs import CHOICES, FILES, PairInputs
from monai_ext.registration import Registration
from monai_ext.scoring import score_registration
from monai_ext.visualize import write_report

OUTPUTS = DISPLACEMENT, WARPED, WARPED_LABEL, VOLUME_CHANGE, UNCERTAINTY, REPORT, METRICS = (
    "displacement.nii.gz",
    "warped.nii.gz",
    "warped_label.nii.gz",
    "volume_change.nii.gz",
    "uncertainty.nii.gz",
    "report.html",
    "metrics.json",
)


@dataclass(frozen=True)
class RegistrationJob:
    """The files and options of one registration; docs/registering.md describes each.

    Relative input paths start at `dataset_dir`. With `field`, nothing is registered, and that field is checked.
    """

    fixed: str | Path
    moving: str | Path
    output_dir: str | Path
    fixed_label: str | Path | None = None
    moving_label: str | Path | None = None
    fixed_mask: str | Path | None = None
    moving_mask: str | Path | None = None
    fixed_landmarks: str | Path | None = None
    moving_landmarks: str | Path | None = None
    fixed_series: int | None = None
    moving_series: int | None = None
    fixed_volume: int | None = None
    moving_volume: int | None = None
    steer: str | None = None
    stop_after: str | None = None
    uncertainty: bool = False
    volume_change: bool = False
    field: str | Path | None = None
    dataset_dir: str | Path = "."

    def run(self, pipeline: RegistrationPipeline) -> dict[str, Any]:
        """Check every input, register, write all the outputs or none, and return the metrics."""
        self.check_options()
        given: dict[str, Any] = {name: getattr(self, name) for name in CHOICES} | self.files()
        inputs = PairInputs.read(**given)
        registration = self._register(pipeline, inputs)

        folder, grid = Path(self.output_dir), inputs.fixed.grid
        remove_leftovers(folder)
        with (
            pipeline.progress_bar("Scoring and writing", 3) as bar,
            staged(folder, OUTPUTS) as scratch,
            ThreadPoolExecutor(1) as background,
        ):
            # Compression takes one core, and leaves the others to the scoring.
            writing = background.submit(write_displacement, scratch / DISPLACEMENT, registration.field, grid)
            write_nifti(scratch / WARPED, inputs.moving.resampled_slabs(grid, registration.field), "f4", grid)
            bar.update()
            metrics, warped_label = score_registration(registration, inputs)
            bar.update()
            if warped_label:
                write_image(scratch / WARPED_LABEL, warped_label.array, grid)
            if self.volume_change:
                write_image(scratch / VOLUME_CHANGE, registration.volume_change(), grid)
            if self.uncertainty:
                write_image(scratch / UNCERTAINTY, registration.uncertainty(), grid)
            labels = inputs.fixed_label, inputs.moving_label
            write_report(scratch / REPORT, registration, metrics, *labels, uncertainty=self.uncertainty)
            (scratch / METRICS).write_text(json.dumps(metrics, indent=2) + "\n")
            writing.result()
        return metrics

    def run_and_tell(self, pipeline: RegistrationPipeline) -> None:
        """As `run`, then print the main figures and the verdict."""
        metrics = self.run(pipeline)
        for group, key, title in (
            ("similarity", "nmi", "Normalized mutual information"),
            ("overlap", "dice", "Dice"),
            ("landmarks", "tre_mm", "Landmark error, mm"),
        ):
            if group in metrics:
                values = (metrics[group][stage][key] for stage in ("before", "after"))
                print(f"{title}:", " -> ".join("no overlap" if value is None else f"{value:.3f}" for value in values))
        print(f"Folded voxels: {metrics['folded_percent']:.3f} %")
        print(f"Verdict: {metrics['verdict']}.", *metrics["doubts"])
        print(f"Results are in {self.output_dir}; look at {REPORT}")

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """For a bundle's config: bad input ends the process with a message instead of a traceback."""
        with exit_on_input_error():
            self.run_and_tell(pipeline)

    def files(self) -> dict[str, Path]:
        """The inputs that were given."""
        return {name: Path(self.dataset_dir, getattr(self, name)) for name in FILES if getattr(self, name) is not None}

    def check_options(self) -> None:
        """Refuse what can be refused without reading a file."""
        for option in ("fixed", "moving", "output_dir"):
            if getattr(self, option) is None:
                raise InputError(f"--{option} is required")
        for option in (*FILES, "output_dir", "dataset_dir"):
            if not isinstance(value := getattr(self, option), (str, Path, type(None))) or value == "":
                raise InputError(f"--{option} must be a path, got {value!r}; put ./ before a name that is a number")
        for option in ("uncertainty", "volume_change"):
            if not isinstance(value := getattr(self, option), bool):
                raise InputError(f"--{option} must be True or False, got {value!r}")
        for option, choices in (("steer", ("labels", "landmarks", "both")), ("stop_after", ("rigid", "affine"))):
            if (value := getattr(self, option)) not in (None, *choices):
                raise InputError(f"--{option} must be one of {', '.join(choices)}, got {value!r}")
        if self.fixed_label and not self.moving_label:
            raise InputError("--fixed_label needs --moving_label to be compared with")
        if Path(self.output_dir).is_file():
            raise InputError(f"{self.output_dir}: the output folder is a file")
        for name in OUTPUTS:
            check_not_input(Path(self.output_dir, name), self.field, *self.files().values())

    def _register(self, pipeline: RegistrationPipeline, inputs: PairInputs) -> Registration:
        fixed, moving, masks = inputs.fixed, inputs.moving, (inputs.fixed_mask, inputs.moving_mask)
        if self.field is None:
            return pipeline(fixed, moving, *masks, inputs.steering(self.steer), self.stop_after)
        given = Displacement.read(self.field, fixed.grid).on(fixed.grid)
        volumes = pipeline.prepare(fixed, masks[0]), pipeline.prepare(moving, masks[1])
        return Registration(fixed, moving, given.field, volumes=volumes)
