"""The command line. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import fire
from fire.decorators import SetParseFn
from fire.parser import DefaultParseValue

from monai_ext.errors import InputError, exit_on_input_error

_NUMBERS = ("series", "fixed_series", "moving_series", "fixed_volume", "moving_volume")
_SWITCHES = ("fast", "uncertainty", "volume_change", "inverse", "to_atlas")


def register(
    fixed: str,
    moving: str,
    *,
    output_dir: str,
    bundle: str = "general",
    fast: bool = False,
    moving_label: str | None = None,
    fixed_label: str | None = None,
    fixed_mask: str | None = None,
    moving_mask: str | None = None,
    fixed_landmarks: str | None = None,
    moving_landmarks: str | None = None,
    steer: str | None = None,
    stop_after: str | None = None,
    uncertainty: bool = False,
    volume_change: bool = False,
    fixed_series: int | None = None,
    moving_series: int | None = None,
    fixed_volume: int | None = None,
    moving_volume: int | None = None,
    field: str | None = None,
    device: str | None = None,
) -> None:
    """Register MOVING to FIXED, and write the field, the warped image, the metrics and a report.

    Args:
        fixed: the scan whose grid every output is on; NIfTI, NRRD, MetaImage or a DICOM folder.
        moving: the scan that is warped.
        output_dir: the folder for the results.
        bundle: general, abdomen_ct, abdomen_mr, prostate_mr, or a bundle's folder.
        fast: leave out the refinement at full resolution.
        moving_label: a label map to warp along.
        fixed_label: a label map to score the warped one against.
        fixed_mask: only the fixed scan's voxels inside it steer the result.
        moving_mask: the same for the moving scan.
        fixed_landmarks: a CSV or 3D Slicer file of points, to score the result.
        moving_landmarks: the corresponding points.
        steer: let the labels, the landmarks or both steer the result.
        stop_after: rigid or affine.
        uncertainty: also write the error to expect, in millimeters.
        volume_change: also write the local growth from MOVING to FIXED, in per cent.
        fixed_series: which series of a DICOM folder, counted from 1.
        moving_series: the same for the moving scan.
        fixed_volume: which volume of a 4D scan, counted from 1.
        moving_volume: the same for the moving scan.
        field: check this field or ITK transform, from any tool, instead of registering.
        device: such as cpu or cuda:1; by default CUDA if there is one.
    """
    options = {name: value for name, value in locals().items() if name not in ("bundle", "fast", "device")}
    from monai_ext.job import RegistrationJob
    from monai_ext.registrar import Registrar

    job = RegistrationJob(**options)
    job.check_options()
    job.run_and_tell(Registrar(bundle, device, True, **({"fast": True} if fast else {})).pipeline)


def cohort(
    source: str,
    *,
    output_dir: str,
    atlas: str | None = None,
    atlas_label: str | None = None,
    to_atlas: bool = False,
    bundle: str = "general",
    fast: bool = False,
    steer: str | None = None,
    stop_after: str | None = None,
    uncertainty: bool = False,
    volume_change: bool = False,
    device: str | None = None,
) -> None:
    """Register many pairs, and write a table and an index page. A rerun does only what is missing.

    Args:
        source: a CSV with the columns fixed and moving or, with --atlas, a folder of scans.
        output_dir: gets a folder for each pair.
        atlas: a scan to warp onto each of the folder's.
        atlas_label: its label map.
        to_atlas: warp each scan onto the atlas instead.
        bundle: as for register, and so are the rest.
    """
    from monai_ext import cohort as cohorts
    from monai_ext.job import RegistrationJob

    folder = Path(output_dir)
    options: dict[str, Any] = {"steer": steer, "stop_after": stop_after}
    options |= {"uncertainty": uncertainty, "volume_change": volume_change}
    RegistrationJob(source, source, output_dir, **options).check_options()
    if atlas is not None:
        label = None if atlas_label is None else Path(atlas_label)
        jobs = cohorts.jobs_with_atlas(Path(source), Path(atlas), label, to_atlas, folder, **options)
    elif atlas_label or to_atlas or Path(source).is_dir():
        raise InputError("a folder of scans, --atlas_label and --to_atlas all need --atlas")
    else:
        jobs = cohorts.jobs_from_table(Path(source), folder, **options)
    counts = Counter(row["verdict"] for row in cohorts.run_cohort(jobs, folder, bundle, device, fast))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + f"; look at {folder / cohorts.INDEX}")
    # torchrun would stop the other processes as soon as one failed.
    if counts["failed"] and not (counts["pending"] and "RANK" in os.environ):
        raise InputError(f"{counts['failed']} of {len(jobs)} pairs failed; {folder / cohorts.TABLE} has the causes")


def warp_image(
    field: str,
    image: str,
    output: str,
    *,
    inverse: bool = False,
    reference: str | None = None,
    series: int | None = None,
) -> None:
    """Carry a 3D or 4D IMAGE of the moving scan's space onto the fixed grid, interpolating linearly.

    Args:
        field: a displacement field or an ITK transform file.
        image: NIfTI, NRRD, MetaImage or a DICOM folder.
        output: a .nii or .nii.gz file.
        inverse: carry it from the fixed scan to the moving one instead.
        reference: an image with the grid of the result; needed with --inverse, and for a transform without a grid.
        series: which series of a DICOM folder, counted from 1.
    """
    from monai_ext.field_commands import apply_to_image

    apply_to_image(field, image, output, False, inverse, reference, series)


def warp_labels(field: str, labels: str, output: str, *, inverse: bool = False, reference: str | None = None) -> None:
    """As warp_image, for a label map, which keeps its type and ids."""
    from monai_ext.field_commands import apply_to_image

    apply_to_image(field, labels, output, True, inverse, reference, None)


def warp_points(field: str, points: str, output: str, *, inverse: bool = False, reference: str | None = None) -> None:
    """Carry POINTS of the moving scan to the fixed scan, as images go; with --inverse, from fixed to moving.

    Args:
        field: a displacement field or an ITK transform file.
        points: a .csv, .mrk.json or .fcsv file.
        output: a .csv or .mrk.json file, in LPS millimeters.
        reference: the fixed image, for a transform without a grid.
    """
    from monai_ext.field_commands import apply_to_points

    apply_to_points(field, points, output, inverse, reference)


def invert(field: str, output: str, *, reference: str | None = None) -> None:
    """Write the field of the opposite direction, on the grid of --reference, the moving image, if that is given."""
    from monai_ext import field_commands

    field_commands.invert(field, output, reference)


def compose(*fields: str, output: str, reference: str | None = None) -> None:
    """Join the fields of (fixed A, moving B) and (fixed B, moving C), and so on, into one of (fixed A, moving C)."""
    from monai_ext import field_commands

    field_commands.compose(fields, output, reference)


def export(field: str, output: str, *, learn2reg: str | None = None, reference: str | None = None) -> None:
    """Write FIELD as an ITK transform (.h5, .tfm), a vector image (.nii.gz) or a Learn2Reg submission.

    Args:
        learn2reg: the moving image, whose array a Learn2Reg submission (.nii.gz, .npz) indexes.
        reference: the fixed image, for a transform without a grid.
    """
    from monai_ext import field_commands

    field_commands.export(field, output, learn2reg, reference)


def copy_bundle(bundle: str, destination: str) -> None:
    """Copy a bundle into a new folder, for editing or training."""
    from monai_ext import bundle_files

    bundle_files.copy_bundle(bundle, Path(destination))
    print(f"The copy is {destination}")


def install_label(
    bundle: str, *, app: str, atlas: str, atlas_label: str, label_names: str | None = None, name: str | None = None
) -> None:
    """Install a bundle into MONAI Label's monaibundle app, to propagate an atlas's labels.

    Args:
        bundle: a shipped bundle's name, or a bundle's folder.
        app: the folder of the monaibundle app.
        atlas: the scan whose labels are propagated, unless a request names another.
        atlas_label: its label map.
        label_names: such as "1=spleen,6=liver", or a JSON file from ids to names.
        name: of the model in the app; by default the bundle's.
    """
    from monai_ext.monai_label import install

    folder = install(bundle, Path(app), atlas, atlas_label, label_names, name)
    print(f"Installed {folder}; start the server with --conf models {folder.name}")


def main() -> None:
    # Fire objects to an unknown option only after calling the command, so commands queue their work.
    queued: list[Callable[[], None]] = []

    def deferred(command: Callable[..., None]) -> Any:
        @SetParseFn(DefaultParseValue, *_NUMBERS, *_SWITCHES)
        @SetParseFn(str)  # A file may be named 1e3 or [1].
        @wraps(command)
        def queue(*arguments: Any, **options: Any) -> None:
            for name in _SWITCHES:
                if not isinstance(options.get(name, False), bool):
                    raise InputError(f"--{name} takes no value, got {options[name]!r}")
            queued.append(partial(command, *arguments, **options))

        return queue

    commands = (
        register,
        cohort,
        warp_image,
        warp_labels,
        warp_points,
        invert,
        compose,
        export,
        copy_bundle,
        install_label,
    )
    with exit_on_input_error():
        fire.Fire({command.__name__: deferred(command) for command in commands}, name="monai-ext")
        for work in queued:
            work()
