"""Aligning the volumes of a series to one of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from monai_ext.apps.gradients import find_gradients, write_gradients
from monai_ext.apps.pairs import bundle_options, judged, verdict_row
from monai_ext.apps.rigid_fit import RigidFit
from monai_ext.batch import Batch, Outcome, Step
from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Scan, SpatialTransform
from monai_ext.geometry.affines import nearest_rigid
from monai_ext.inferers import prepare_volume
from monai_ext.io import Displacement, read_volumes
from monai_ext.io.nifti import write_nifti
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.reading import read_mask
from monai_ext.io.tables import write_table
from monai_ext.io.transform_files import write_transform
from monai_ext.job import AFFINE, DISPLACEMENT, REPORT
from monai_ext.options import check_values
from monai_ext.registrar import Registrar
from monai_ext.terminal import progress_bar

OUTPUTS = GRADIENTS, TABLE, CORRECTED = "corrected.bvec", "motion.csv", "corrected.nii.gz"
_FIGURES = (*(f"shift_{axis}_mm" for axis in "xyz"), *(f"turn_{axis}_degrees" for axis in "xyz"), "mean_mm", "max_mm")
_MOST_POINTS = 20_000


def motion_correct(
    source: str | Path,
    output_dir: str | Path,
    *,
    deformable: bool = False,
    reference_volume: int = 1,
    mask: str | Path | None = None,
    series: int | None = None,
    interpolation: str = "linear",
    fill: float | None = None,
    keep_doubtful: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Do what `monai-ext motion_correct` does, with its options, and return the rows of `motion.csv`."""
    bundle = bundle_options("motion_correct", output_dir, options)
    resampling: dict[str, Any] = {"interpolation": interpolation, "fill": fill}
    check_values(**resampling)
    source, folder = Path(source), OutputFolder(output_dir, "motion_correct", OUTPUTS, signed=False)
    folder.check_outside(source)
    volumes = read_volumes(source, series)
    scans = [Scan(one.array, one.grid, f"{one.name}, volume {n}") for n, one in enumerate(volumes.scans, 1)]
    if len(scans) < 2:
        raise InputError(f"{source}: it holds one volume, not a series of them")
    if type(reference_volume) is not int or not 1 <= reference_volume <= len(scans):
        raise InputError(f"--reference_volume must be one of 1 to {len(scans)}, got {reference_volume!r}")
    reference = scans[reference_volume - 1]
    region = None if mask is None else read_mask(mask, "mask", reference)
    points, gradients = _tissue(reference, region), find_gradients(source, len(scans))
    batch = Batch(source, folder, bundle)
    steps = [
        Step(
            f"Volume {number}",
            Step.at(folder.path / "volumes" / str(number), AFFINE, DISPLACEMENT, REPORT),
            partial(_align, batch.registrar, reference, scan, region, deformable, points),
            {"series": source} | ({} if mask is None else {"mask": Path(mask)}),
            options=[f"series {series}", f"reference_volume {reference_volume}", f"deformable {deformable}"],
        )
        for number, scan in enumerate(scans, 1)
    ]
    with batch.claimed(steps):
        outcomes = batch.finish(steps, "Registering")
        applied = [one if one.is_usable(keep_doubtful) else None for one in outcomes]
        rows = [
            {"volume": number} | {name: one.result.get(name) for name in _FIGURES} | verdict_row(one, keep_doubtful)
            for number, one in enumerate(outcomes, 1)
        ]

        def write(scratch: Path) -> None:
            pieces = _corrected(scans, applied, resampling)
            write_nifti(scratch / CORRECTED, pieces, "f4", reference.grid, [len(scans)], seconds=volumes.seconds)
            write_table(scratch / TABLE, rows)
            if gradients is not None:
                matrices = [np.array(one.result["matrix"]) if one else np.eye(4) for one in applied]
                write_gradients(scratch / GRADIENTS, gradients, matrices, reference.grid)

        directions = None if gradients is None else gradients.tolist()
        batch.conclude(write, outcomes, [repr(rows), repr(directions), repr(resampling)], {"series": source})
    return rows


def _tissue(reference: Scan, region: Scan | None) -> np.ndarray:
    """Return `(N, 3)` places throughout the body, in LPS millimeters."""
    volume = prepare_volume(reference, region)
    voxels = ((volume.image > 0.1) & (volume.mask > 0.5))[0, 0].nonzero().numpy()
    return np.asarray(apply_affine(RAS_TO_LPS @ volume.grid.affine, voxels[:: 1 + len(voxels) // _MOST_POINTS]))


def _align(
    registrar: Registrar,
    reference: Scan,
    scan: Scan,
    region: Scan | None,
    deformable: bool,
    points: np.ndarray,
    folder: Path,
) -> dict[str, Any]:
    if scan is reference:
        transform, verdict = Displacement(None, scan.grid), {}
    else:
        registration = registrar(reference, scan, region, stop_after=None if deformable else "rigid")
        # Within one series, a header that was overruled is a sign of a wrong match.
        transform, verdict = registration.displacement, judged(registration, folder, notes_are_doubts=True)
        if not deformable:
            transform = Displacement(None, reference.grid, RigidFit()(*registration.volumes, transform.matrix))
    center = reference.grid.center
    rigid = nearest_rigid(transform.matrix, center)
    write_transform(folder / AFFINE, SpatialTransform(matrix=transform.matrix))
    if transform.vectors is not None:
        transform.save(folder / DISPLACEMENT)
    shift = RAS_TO_LPS[:3, :3] @ (apply_affine(rigid, center) - center)
    turn = Rotation.from_matrix((RAS_TO_LPS @ rigid @ RAS_TO_LPS)[:3, :3]).as_rotvec(degrees=True)
    distances = np.linalg.norm(transform.map_points(points) - points, axis=1)
    figures = np.round([*shift, *turn, distances.mean(), distances.max()], 4) + 0.0
    return verdict | dict(zip(_FIGURES, figures.tolist(), strict=True)) | {"matrix": transform.matrix.tolist()}


def _corrected(scans: Sequence[Scan], applied: Sequence[Outcome | None], how: dict[str, Any]) -> Iterator[np.ndarray]:
    """A volume without a transform stays as it is."""
    for scan, outcome in progress_bar("Writing", True, list(zip(scans, applied, strict=True))):
        if outcome is None or not outcome.result["max_mm"]:
            yield scan.array
        elif (outcome.path / DISPLACEMENT).exists():
            yield Displacement.read(outcome.path / DISPLACEMENT).warp_image(scan, **how)
        else:
            yield Displacement(None, scan.grid, np.array(outcome.result["matrix"])).warp_image(scan, **how)
