"""The mean of a cohort's scans, in the mean of their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from monai_ext.apps.averaging import Average, brightness
from monai_ext.apps.label_files import NAMES, SharedNames
from monai_ext.apps.mean_shape import MeanShape, continued
from monai_ext.apps.pairs import bundle_options, judged, usable, verdict_row
from monai_ext.apps.subjects import Subject, list_subjects
from monai_ext.batch import Batch, Outcome, Step
from monai_ext.errors import InputError
from monai_ext.geometry import Grid, SpatialTransform
from monai_ext.io import Displacement, read_grid, read_scan
from monai_ext.io.field_files import write_displacement
from monai_ext.io.nifti import write_image
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.job import DISPLACEMENT, REPORT
from monai_ext.terminal import progress_bar

LABELS, TABLE, TEMPLATE = "template_label.nii.gz", "scans.csv", "template.nii.gz"
OUTPUTS = NAMES, LABELS, TABLE, TEMPLATE
_EARLY_VOXELS, _MOST_VOXELS = 1_000_000, 8_000_000
_STARTS = ("1", "1b", "1c")


def template(
    scans: str | Path, output_dir: str | Path, *, rounds: int = 3, keep_doubtful: bool = False, **options: Any
) -> list[dict[str, Any]]:
    """Do what `monai-ext template` does, with its options, and return the rows of `scans.csv`."""
    bundle = bundle_options("template", output_dir, options)
    if type(rounds) is not int or rounds < 1:
        raise InputError(f"--rounds must be a whole number, 1 or more, got {rounds!r}")
    folder = OutputFolder(output_dir, "template", OUTPUTS, signed=False)
    subjects, names = list_subjects(Path(scans), folder)
    if len(subjects) < 2:
        raise InputError(f"{scans}: a template needs two scans or more")
    batch = Batch(Path(scans), folder, bundle)
    # Rounding depends on the order of a sum, and later rounds would magnify that.
    subjects.sort(key=lambda one: (batch.records.content(one.files["image"]), one.name))
    run = _Run(batch, subjects, names, rounds, keep_doubtful)
    starts = run.starts()
    with run.batch.claimed(starts[0], later=[run.folder_of(one) for one in subjects]):
        outcomes = run.first_round(starts)
        for number in range(2, rounds + 1):
            reference = run.mean(outcomes, number - 1).path / TEMPLATE
            outcomes = run.batch.finish(run.steps(reference, str(number), number), f"Round {number} of {rounds}")
        return run.conclude(outcomes)


@dataclass
class _Run:
    batch: Batch
    subjects: list[Subject]
    names: SharedNames
    rounds: int
    keep_doubtful: bool

    def folder_of(self, subject: Subject) -> OutputFolder:
        return Step.at(self.batch.folder.path / "scans" / subject.name, DISPLACEMENT)

    def starts(self) -> list[list[Step]]:
        """First rounds from the scans of the most usual size. Neither the scans' names nor their order has a say."""
        sizes, causes = {}, []
        for image in (one.files["image"] for one in self.subjects):
            try:
                sizes[image] = float(f"{read_grid(image).volume:.4g}")
            except InputError as error:  # That scan then fails, with the cause.
                causes.append(error)
        if not sizes:
            raise causes[0]
        usual = np.median(list(sizes.values()))
        images = sorted(sizes, key=lambda image: abs(sizes[image] - usual))
        return [self.steps(image, title, 1) for image, title in zip(images, _STARTS, strict=False)]

    def first_round(self, starts: list[list[Step]]) -> list[Outcome]:
        """A scan that most others do not match is no start."""
        tried = []
        for steps in starts:
            tried.append(self.batch.finish(steps, f"Round 1 of {self.rounds}"))
            if _plausible(tried[-1]) > len(steps) / 2:
                break
        return max(tried, key=_plausible)

    def steps(self, reference: Path, title: str, number: int) -> list[Step]:
        voxels = _MOST_VOXELS if number == self.rounds else _EARLY_VOXELS
        return [
            Step(
                one.name,
                Step.at(self.batch.folder.path / "rounds" / title / one.name, DISPLACEMENT, REPORT),
                partial(self._register, reference, one, voxels),
                {"reference": reference} | {role: path for role, path in one.files.items() if role != "label"},
                options=[f"voxels {voxels}"],
            )
            for one in self.subjects
        ]

    def mean(self, outcomes: list[Outcome], number: int) -> Outcome:
        """The template that the next round registers to."""

        def write(scratch: Path) -> None:
            to_reference = self._shape(outcomes, _MOST_VOXELS if number + 1 == self.rounds else _EARLY_VOXELS)
            average, least = self._average(outcomes, to_reference, with_labels=False)
            write_image(scratch / TEMPLATE, average.image(least, np.nan), average.grid)

        folder = Step.at(self.batch.folder.path / "rounds" / f"mean_{number}", TEMPLATE)
        options = [f"rounds {self.rounds}", f"keep_doubtful {self.keep_doubtful}"]
        return self.batch.require(Step("The mean", folder, write, self._files("image"), outcomes, options))

    def conclude(self, outcomes: list[Outcome]) -> list[dict[str, Any]]:
        """The last round's transforms, carried on to the last mean shape, give the template."""

        def write_shape(scratch: Path) -> dict[str, Any]:
            return _save(self._shape(outcomes, _MOST_VOXELS), scratch)

        def write_transform(outcome: Outcome, scratch: Path) -> None:
            _save(_through(_stored(shape), outcome), scratch)

        def write(scratch: Path) -> None:
            average, least = self._average(outcomes, _stored(shape), with_labels=True)
            write_image(scratch / TEMPLATE, average.image(least), average.grid)
            if (labels := average.labels()).any():
                write_image(scratch / LABELS, labels, average.grid)
            write_table(scratch / TABLE, rows)
            self.names.write(scratch)

        folder, options = self.batch.folder.path / "rounds/shape", [f"keep_doubtful {self.keep_doubtful}"]
        shape = self.batch.require(Step("The shape", Step.at(folder, DISPLACEMENT), write_shape, {}, outcomes, options))
        steps = [
            Step(one.name, self.folder_of(one), partial(write_transform, outcome), {}, [shape, outcome])
            for one, outcome in zip(self.subjects, outcomes, strict=True)
            if not outcome.error
        ]
        for written in self.batch.finish(steps, "Writing the transforms"):
            if written.error:
                raise InputError(written.error)
        rows = [{"scan": one.step.name} | verdict_row(one, self.keep_doubtful) for one in outcomes]
        rows.sort(key=lambda row: row["scan"])
        options = [repr(rows), repr(self.names.names)]
        self.batch.conclude(write, [shape, *outcomes], options, self._files("image") | self._files("label"))
        return rows

    def _register(self, reference: Path, subject: Subject, voxels: int, folder: Path) -> dict[str, Any]:
        scan = read_scan(subject.files["image"])
        subject.labels(scan)  # A faulty label map fails its scan now, and not the template at the end.
        registration = self.batch.registrar(reference, scan, None, subject.files.get("mask"))
        transform, grid = registration.displacement, registration.fixed.grid
        if np.prod(grid.shape) > voxels:
            transform = transform.on(grid.resized(grid.shape_at(np.cbrt(grid.volume / voxels))))
        data = registration.volumes[1].grid
        own = {"shape": data.shape, "affine": data.affine.tolist(), "brightness": brightness(scan)}
        own |= {"spacing": scan.grid.canonical().spacing.tolist()}
        return judged(registration, folder) | own | _save(transform, folder)

    def _shape(self, outcomes: list[Outcome], voxels: int) -> SpatialTransform:
        """From the mean shape to the reference, on a grid along right, anterior and superior with the usual voxels."""
        kept = usable(outcomes, self.keep_doubtful, "scans", least=2)
        mean = MeanShape(read_grid(kept[0].path / DISPLACEMENT).canonical())
        for one in progress_bar("Averaging shapes", True, kept):
            mean.add(_stored(one), Grid(tuple(one.result["shape"]), np.array(one.result["affine"])))
        coarse = mean.to_reference()
        spacing = np.median([one.result["spacing"] for one in kept], axis=0)
        grid = _along_axes(coarse.fixed_grid, spacing)
        while np.prod(grid.shape) > voxels:  # The finest axes give way first.
            grid = _along_axes(coarse.fixed_grid, spacing := np.maximum(spacing, 1.05 * spacing.min()))
        return SpatialTransform(continued(coarse, grid), grid, coarse.matrix)

    def _average(self, outcomes: list[Outcome], shape: SpatialTransform, with_labels: bool) -> tuple[Average, int]:
        """Also return how many scans have to cover a voxel."""
        kept = [pair for pair in zip(self.subjects, outcomes, strict=True) if pair[1].is_usable(self.keep_doubtful)]
        levels = [outcome.result["brightness"] for _, outcome in kept]
        gains = np.ones(len(kept)) if None in levels else np.median(levels) / np.array(levels)
        average = Average(shape.fixed_grid)
        for (subject, outcome), gain in progress_bar("Averaging", True, list(zip(kept, gains, strict=True))):
            scan = read_scan(subject.files["image"])
            average.add(_through(shape, outcome), scan, float(gain), subject.labels(scan) if with_labels else None)
        return average, max(1, len(kept) // 3)

    def _files(self, role: str) -> dict[str, Path]:
        return {f"{role} {one.name}": one.files[role] for one in self.subjects if role in one.files}


def _plausible(outcomes: Sequence[Outcome]) -> int:
    return sum(one.verdict == "plausible" for one in outcomes)


def _along_axes(box: Grid, spacing: np.ndarray) -> Grid:
    """A grid along right, anterior and superior with the center and the extent of a slightly turned `box`."""
    shape = np.maximum(np.round(box.canonical().shape * box.canonical().spacing / spacing), 2)
    return Grid(
        tuple(shape.astype(int).tolist()), from_matvec(np.diag(spacing), box.center - spacing * (shape - 1) / 2)
    )


def _save(transform: SpatialTransform, folder: Path) -> dict[str, Any]:
    """The file does not state the affine part, so the step's result does."""
    write_displacement(folder / DISPLACEMENT, transform.field, transform.fixed_grid)
    return {"matrix": transform.matrix.tolist()}


def _stored(outcome: Outcome) -> SpatialTransform:
    return replace(Displacement.read(outcome.path / DISPLACEMENT), matrix=np.array(outcome.result["matrix"]))


def _through(to_reference: SpatialTransform, outcome: Outcome) -> SpatialTransform:
    """From the mean shape to one scan."""
    to_scan, grid = _stored(outcome), to_reference.fixed_grid
    return SpatialTransform(continued(to_scan, grid, to_reference.field), grid, to_scan.matrix @ to_reference.matrix)
