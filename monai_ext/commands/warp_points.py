"""`monai-ext warp_points`."""

from __future__ import annotations

from monai_ext.errors import InputError
from monai_ext.terminal import notify


def warp_points(field: str, points: str, output: str, *, inverse: bool = False, reference: str | None = None) -> None:
    """Carry POINTS of the moving scan to the fixed scan, as images go; with --inverse, from fixed to moving.

    Args:
        field: a displacement field, an ITK transform file or a DICOM registration.
        points: a .csv, .mrk.json or .fcsv file.
        output: a .csv or .mrk.json file, in LPS millimeters.
        reference: the fixed image, for a transform such as a B-spline.
    """
    import numpy as np

    from monai_ext.io import Displacement, read_grid, read_points, write_points
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, points, reference)
    positions, names = read_points(points, "fixed" if inverse else "moving")
    displacement = Displacement.read_as_stored(field, None if reference is None else read_grid(reference))
    is_placed = np.isfinite(positions).all(1)
    given = positions[is_placed]
    carried = displacement.map_points(given) if inverse else displacement.unmap_points(given)
    is_known = displacement.covers(given if inverse else carried)
    if is_known.mean() < 0.5:
        raise InputError(f"{points}: most points lie outside {field}; check the direction, and LPS against RAS")
    positions[is_placed] = np.where(is_known[:, None], carried, np.nan)
    write_points(output, positions, names)
    if not is_known.all():
        notify(f"{np.count_nonzero(~is_known)} points lie outside the field and have no position.")
