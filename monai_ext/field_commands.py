"""The commands that work on a saved field. They need no bundle, and do not wait for MONAI to load."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from monai_ext.data import read_grid, read_labels, read_points, read_volumes, write_points
from monai_ext.data.field_files import is_transform_file
from monai_ext.data.nifti import write_nifti
from monai_ext.data.writing import check_not_input, staged
from monai_ext.displacement import Displacement
from monai_ext.errors import InputError


def apply_to_image(
    field: str, image: str, output: str, are_labels: bool, inverse: bool, reference: str | None, series: int | None
) -> None:
    """Warp every volume of an image or a label map."""
    check_not_input(output, field, image, reference)
    if inverse and reference is None:
        raise InputError("--inverse needs the moving image as --reference, for the grid of the result")
    volumes, seconds = read_volumes(image, series)
    if are_labels:
        volumes = [read_labels(volume) for volume in volumes]
    if inverse:
        displacement = Displacement.read(field, volumes[0].grid).inverse(reference)
    else:
        displacement = Displacement.read(field, reference)
        if reference is not None:
            displacement = displacement.on(read_grid(reference))
    if not displacement.moving_box().overlaps(volumes[0].grid):
        raise InputError(f"{image}: it lies outside the region that {field} reads from; is the direction right?")
    pieces = (
        slab for volume in volumes for slab in volume.resampled_slabs(displacement.grid, displacement.field, are_labels)
    )
    dtype = volumes[0].array.dtype if are_labels else np.float32
    extra_shape = [len(volumes)] if len(volumes) > 1 else []
    with staged(Path(output).parent) as scratch:
        write_nifti(scratch / Path(output).name, pieces, dtype, displacement.grid, extra_shape, seconds=seconds)


def apply_to_points(field: str, points: str, output: str, inverse: bool, reference: str | None) -> None:
    """Carry points the way that images go: from the moving scan to the fixed one, or with `inverse` the other way."""
    check_not_input(output, field, points, reference)
    given, names = read_points(points, "fixed" if inverse else "moving")
    displacement = Displacement.read(field, reference)
    carried = displacement.map_points(given) if inverse else displacement.unmap_points(given)
    is_known = displacement.covers(given if inverse else carried)
    if is_known.mean() < 0.5:
        raise InputError(f"{points}: most points lie outside {field}; check the direction, and LPS against RAS")
    with staged(Path(output).parent) as scratch:
        write_points(scratch / Path(output).name, np.where(is_known[:, None], carried, np.nan), names)
    if not is_known.all():
        print(f"{np.count_nonzero(~is_known)} points lie outside the field and have no position.", file=sys.stderr)


def invert(field: str, output: str, reference: str | None) -> None:
    check_not_input(output, field, reference)
    Displacement.read(field).inverse(reference).save(output)


def compose(fields: tuple[str, ...], output: str, reference: str | None) -> None:
    check_not_input(output, *fields, reference)
    if len(fields) < 2:
        raise InputError("compose needs two fields or more")
    total = Displacement.read(fields[0], reference)
    for path in fields[1:]:
        total = total.then(Displacement.read(path, total.moving_box() if is_transform_file(Path(path)) else None))
    total.save(output)


def export(field: str, output: str, learn2reg: str | None, reference: str | None) -> None:
    check_not_input(output, field, learn2reg, reference)
    displacement = Displacement.read(field, reference)
    if learn2reg is None:
        displacement.save(output)
    else:
        displacement.save_learn2reg(output, learn2reg)
