"""Registering one pair from files to an output folder; the command line and `monai.bundle run` both end here."""

from __future__ import annotations

import inspect
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext import workflow
from monai_ext.data import PairInputs
from monai_ext.data.label_layers import has_segments
from monai_ext.errors import InputError
from monai_ext.geometry import Grid, Scan, SpatialTransform
from monai_ext.inferers import RegistrationPipeline, Steering
from monai_ext.io import Displacement, read_grid
from monai_ext.io.channels import read_channels
from monai_ext.io.dicom.registration import check_spaces
from monai_ext.io.field_files import write_displacement
from monai_ext.io.image_writing import write_array, write_channels
from monai_ext.io.label_names import LabelName, read_label_names
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.reading import read_place
from monai_ext.io.signatures import AFFINE_REMARK
from monai_ext.io.transform_files import write_transform
from monai_ext.io.warping import Warping
from monai_ext.io.writing import check_not_input
from monai_ext.options import FORMATS, PairOptions, split_options
from monai_ext.registrar import Registrar
from monai_ext.results import Registration, score_registration
from monai_ext.terminal import progress_bar
from monai_ext.visualize import Heading, write_report

OUTPUTS = DISPLACEMENT, AFFINE, WARPED, WARPED_LABEL, WARPED_SEGMENTS, VOLUME_CHANGE, UNCERTAINTY, REPORT, METRICS = (
    "displacement.nii.gz",
    "affine.tfm",
    "warped.nii.gz",
    "warped_label.nii.gz",
    "warped_label.seg.nrrd",
    "volume_change.nii.gz",
    "uncertainty.nii.gz",
    "report.html",
    "metrics.json",
)
_OF_EARLIER_RELEASES = ("record.json",)


def _in_format(name: str, suffix: str) -> str:
    return name.replace("nii.gz", suffix)


_ANY_OUTPUT = tuple(dict.fromkeys(_in_format(name, suffix) for name in OUTPUTS for suffix in FORMATS))


def register(fixed: str | Path, moving: str | Path, output_dir: str | Path, **options: Any) -> dict[str, Any]:
    """Do what `monai-ext register` does, with its options, and return the metrics."""
    bundle, options = split_options(options)
    job = RegistrationJob(fixed, moving, output_dir, **options)
    job.check_options()
    return job.run(Registrar(**bundle.settings()).pipeline)


class RegistrationJob(PairOptions):
    """One registration and its outputs. With `field`, nothing is registered, and that field is checked."""

    def run(
        self, pipeline: RegistrationPipeline, notes: dict[str, Any] | None = None, index: str | None = None
    ) -> dict[str, Any]:
        """Check every input, register, write all the outputs or none, and return the metrics.

        `notes` are what the folder is to remember about this result. `index` is the page that lists it among others,
        relative to its folder.
        """
        self.check_options()
        folder = self.folder()
        for name in _ANY_OUTPUT:
            check_not_input(folder.path / name, *self.files().values())
        with folder.claimed(self.outputs()):
            given = self._read()
            registration = self._register(pipeline, given.pair)
            with folder.replacing(notes) as scratch:
                return self._write(scratch, registration, given, index, pipeline.progress)

    def run_or_exit(self, pipeline: RegistrationPipeline) -> None:
        """For a bundle's config: `run`, then print the main figures. See `workflow.as_command`."""
        with workflow.as_command():
            print(summary(self.run(pipeline), self.output_dir))

    def folder(self) -> OutputFolder:
        return OutputFolder(self.output_dir, "registration", (*_OF_EARLIER_RELEASES, *_ANY_OUTPUT))

    def outputs(self) -> list[str]:
        """The files that these options lead to."""
        wanted = {
            WARPED_LABEL: self.moving_label,
            WARPED_SEGMENTS: has_segments(self.files().get("moving_label")),
            VOLUME_CHANGE: self.volume_change,
            UNCERTAINTY: self.uncertainty,
        }
        return [_in_format(name, self.format) for name in OUTPUTS if wanted.get(name, True)]

    def _read(self) -> _Given:
        given: dict[str, Any] = vars(self) | self.files() | {"channels": self.channel_files()}
        given["names"] = {} if self.label_names is None else read_label_names(given["label_names"])
        pair = PairInputs.read(**{name: given[name] for name in inspect.signature(PairInputs.read).parameters})
        for transform in (given["field"], given["initial"]):
            check_spaces(transform, read_place(pair.fixed), read_place(pair.moving))
        grid = pair.fixed.grid if self.reference is None else read_grid(given["reference"])
        if not grid.overlaps(pair.fixed.grid):
            raise InputError(f"{given['reference']}: its header places it outside {pair.fixed.name}")
        fixed_layers, moving_layers = (
            list(layers or filter(None, [plain]))
            for layers, plain in ((pair.fixed_layers, pair.fixed_label), (pair.moving_layers, pair.moving_label))
        )
        return _Given(pair, fixed_layers, moving_layers, dict(pair.names), grid)

    def _register(self, pipeline: RegistrationPipeline, inputs: PairInputs) -> Registration:
        fixed, moving, files = inputs.fixed, inputs.moving, self.files()
        masks = inputs.fixed_mask, inputs.moving_mask
        if self.field is not None:
            return pipeline.judge(fixed, moving, masks, Displacement.read(files["field"], fixed.grid))
        steering = Steering.of(inputs, self.steer)
        return pipeline(fixed, moving, *masks, steering, self.stop_after, files.get("initial"), self.stiffness)

    def _write(
        self, folder: Path, registration: Registration, given: _Given, index: str | None, progress: bool
    ) -> dict[str, Any]:
        paths = {name: folder / _in_format(name, self.format) for name in OUTPUTS}
        grid, displacement = given.pair.fixed.grid, registration.displacement
        layers = given.fixed_layers, given.moving_layers
        with progress_bar("Scoring and writing", progress, total=3) as bar, ThreadPoolExecutor(1) as background:
            # Compression takes one core, and leaves the others to the scoring.
            writing = background.submit(write_displacement, paths[DISPLACEMENT], displacement.field, grid)
            write_transform(paths[AFFINE], SpatialTransform(matrix=displacement.matrix))
            with paths[AFFINE].open("a") as file:
                file.write(AFFINE_REMARK)
            on_grid = displacement.on(given.grid)
            warping = Warping.of(on_grid, read_channels(given.pair.moving), False, self.interpolation, self.fill)
            warping.write(paths[WARPED])
            bar.update()
            metrics, warped_label = score_registration(registration, given.pair, *layers, self.label_interpolation)
            metrics["fill"] = None if math.isnan(warping.fills[0]) else float(warping.fills[0])
            if named := [key for key in metrics.get("volume_change", ()) if int(key) in given.names]:
                metrics["label_names"] = {key: given.names[int(key)].name for key in named}
            bar.update()
            if warped_label:
                self._write_labels(paths, on_grid, given, warped_label)
            for name, wanted, values in (
                (VOLUME_CHANGE, self.volume_change, registration.volume_change),
                (UNCERTAINTY, self.uncertainty, registration.uncertainty),
            ):
                if wanted:
                    slabs = Scan(values(), grid, name).resampled_slabs(given.grid, fill=math.nan)
                    write_channels(paths[name], [slabs], "f4", given.grid)
            heading = Heading.of(self, index)
            write_report(paths[REPORT], registration, metrics, *layers, self.uncertainty, given.names, heading)
            paths[METRICS].write_text(json.dumps(metrics, indent=2) + "\n")
            writing.result()
        return metrics

    def _write_labels(self, paths: dict[str, Path], on_grid: Displacement, given: _Given, as_scored: Scan) -> None:
        how: dict[str, Any] = {"labels": True, "interpolation": self.label_interpolation}
        if given.grid is as_scored.grid:
            write_array(paths[WARPED_LABEL], as_scored.array, as_scored.grid)
        else:
            on_grid.save_warped(paths[WARPED_LABEL], given.pair.moving_label, **how)
        if WARPED_SEGMENTS in self.outputs():
            source = self.files()["moving_label"]
            on_grid.save_warped(paths[WARPED_SEGMENTS], source, scan=given.pair.moving, **how)


class _Given(NamedTuple):
    """What a job has read. `grid` is that of the warped outputs."""

    pair: PairInputs
    fixed_layers: list[Scan]
    moving_layers: list[Scan]
    names: dict[int, LabelName]
    grid: Grid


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
