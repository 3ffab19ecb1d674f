"""`monai-ext invert`."""

from __future__ import annotations


def invert(field: str, output: str, *, reference: str | None = None) -> None:
    """Write the transform of the opposite direction, on the grid of --reference, the moving image, if that is given."""
    from monai_ext.io import Displacement, read_grid
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, reference)
    grid = None if reference is None else read_grid(reference)
    Displacement.read_as_stored(field, grid).inverse(grid).save(output)
