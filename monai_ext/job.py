"""Registering one pair from files to an output folder; the command line and `monai.bundle run` both end here."""

from __future__ import annotations

import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from monai_ext import workflow
from monai_ext.data import PairInputs
from monai_ext.geometry import SpatialTransform
from monai_ext.inferers import RegistrationPipeline, Steering
from monai_ext.io import Displacement
from monai_ext.io.field_files import write_displacement
from monai_ext.io.nifti import write_image, write_nifti
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.signatures import AFFINE_REMARK
from monai_ext.io.transform_files import write_transform
from monai_ext.io.writing import check_not_input
from monai_ext.options import PairOptions, split_options
from monai_ext.registrar import Registrar
from monai_ext.results import Registration, score_registration
from monai_ext.terminal import progress_bar
from monai_ext.visualize import write_report

OUTPUTS = DISPLACEMENT, AFFINE, WARPED, WARPED_LABEL, VOLUME_CHANGE, UNCERTAINTY, REPORT, METRICS = (
    "displacement.nii.gz",
    "affine.tfm",
    "warped.nii.gz",
    "warped_label.nii.gz",
    "volume_change.nii.gz",
    "uncertainty.nii.gz",
    "report.html",
    "metrics.json",
)
_OF_EARLIER_RELEASES = ("record.json",)


def register(fixed: str | Path, moving: str | Path, output_dir: str | Path, **options: Any) -> dict[str, Any]:
    """Do what `monai-ext register` does, with its options, and return the metrics."""
    bundle, options = split_options(options)
    job = RegistrationJob(fixed, moving, output_dir, **options)
    job.check_options()
    return job.run(Registrar(**bundle.settings()).pipeline)


class RegistrationJob(PairOptions):
    """One registration and its outputs. With `field`, nothing is registered, and that field is checked."""

    def run(self, pipeline: RegistrationPipeline, notes: dict[str, Any] | None = None) -> dict[str, Any]:
        """Check every input, register, write all the outputs or none, and return the metrics.

        `notes` are what the folder is to remember about this result.
        """
        self.check_options()
        folder = self.folder()
        for name in OUTPUTS:
            check_not_input(folder.path / name, *self.files().values())
        with folder.claimed(self.outputs()):
            given: dict[str, Any] = vars(self) | self.files()
            inputs = PairInputs.read(**{name: given[name] for name in inspect.signature(PairInputs.read).parameters})
            registration = self._register(pipeline, inputs)
            with folder.replacing(notes) as scratch:
                return self._write(scratch, registration, inputs, pipeline.progress)

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """For a bundle's config: `run`, then print the main figures. See `workflow.as_command`."""
        with workflow.as_command():
            print(summary(self.run(pipeline), self.output_dir))

    def folder(self) -> OutputFolder:
        return OutputFolder(self.output_dir, "registration", (*_OF_EARLIER_RELEASES, *OUTPUTS))

    def outputs(self) -> list[str]:
        """The files that these options lead to."""
        wanted = {WARPED_LABEL: self.moving_label, VOLUME_CHANGE: self.volume_change, UNCERTAINTY: self.uncertainty}
        return [name for name in OUTPUTS if wanted.get(name, True)]

    def _register(self, pipeline: RegistrationPipeline, inputs: PairInputs) -> Registration:
        fixed, moving, files = inputs.fixed, inputs.moving, self.files()
        masks = inputs.fixed_mask, inputs.moving_mask
        if self.field is not None:
            return pipeline.judge(fixed, moving, masks, Displacement.read(files["field"], fixed.grid))
        steering = Steering.of(inputs, self.steer)
        return pipeline(fixed, moving, *masks, steering, self.stop_after, files.get("initial"), self.stiffness)

    def _write(self, folder: Path, registration: Registration, inputs: PairInputs, progress: bool) -> dict[str, Any]:
        grid, displacement = inputs.fixed.grid, registration.displacement
        with progress_bar("Scoring and writing", progress, total=3) as bar, ThreadPoolExecutor(1) as background:
            # Compression takes one core, and leaves the others to the scoring.
            writing = background.submit(write_displacement, folder / DISPLACEMENT, displacement.field, grid)
            write_transform(folder / AFFINE, SpatialTransform(matrix=displacement.matrix))
            with (folder / AFFINE).open("a") as file:
                file.write(AFFINE_REMARK)
            write_nifti(folder / WARPED, displacement.pull(inputs.moving), "f4", grid)
            bar.update()
            metrics, warped_label = score_registration(registration, inputs)
            bar.update()
            if warped_label:
                write_image(folder / WARPED_LABEL, warped_label.array, grid)
            if self.volume_change:
                write_image(folder / VOLUME_CHANGE, registration.volume_change(), grid)
            if self.uncertainty:
                write_image(folder / UNCERTAINTY, registration.uncertainty(), grid)
            labels = inputs.fixed_label, inputs.moving_label
            write_report(folder / REPORT, registration, metrics, *labels, uncertainty=self.uncertainty)
            (folder / METRICS).write_text(json.dumps(metrics, indent=2) + "\n")
            writing.result()
        return metrics


def summary(metrics: dict[str, Any], output_dir: str | Path) -> str:
    """The main figures and the verdict, for a terminal."""
    lines = []
    for group, key, title in (
        ("similarity", "nmi", "Normalized mutual information"),
        ("overlap", "dice", "Dice"),
        ("landmarks", "tre_mm", "Landmark error, mm"),
    ):
        if group in metrics:
            values = (metrics[group][stage][key] for stage in ("before", "after"))
            lines.append(f"{title}: " + " -> ".join("no overlap" if one is None else f"{one:.3f}" for one in values))
    lines.append(f"Folded voxels: {metrics['folded_percent']:.3f} %")
    lines += [f"Note: {note}" for note in metrics["notes"]]
    lines.append(" ".join([f"Verdict: {metrics['verdict']}.", *metrics["doubts"]]))
    return "\n".join([*lines, f"Results are in {output_dir}; look at {REPORT}"])
