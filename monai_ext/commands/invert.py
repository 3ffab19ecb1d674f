"""`monai-ext invert`."""

from __future__ import annotations


def invert(field: str, output: str, *, reference: str | None = None) -> None:
    """Write the transform of the opposite direction, on the grid of --reference, the moving image, if that is given."""
    from monai_ext.io import Displacement
    from monai_ext.io.dicom.registration import check_spaces
    from monai_ext.io.reading import read_place
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, reference)
    moving = None if reference is None else read_place(reference)
    check_spaces(field, None, moving)
    grid = moving.grid if moving else None
    Displacement.read_as_stored(field, grid).inverse(grid).save(output)
