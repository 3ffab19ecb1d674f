"""`monai-ext warp_image`."""

from __future__ import annotations

from typing import Any

from monai_ext.commands.flags import with_help
from monai_ext.errors import InputError


@with_help(fill="fill", interpolation="interpolation")
def warp_image(
    field: str,
    image: str,
    output: str,
    *,
    inverse: bool = False,
    reference: str | None = None,
    series: int | None = None,
    interpolation: str | None = None,
    fill: float | None = None,
) -> None:
    """Carry a 3D, 4D or vector IMAGE of the moving scan's space onto the fixed grid.

    Args:
        field: a displacement field or an ITK transform file.
        image: NIfTI, NRRD, MetaImage or a DICOM folder.
        output: a .nii, .nii.gz, .nrrd or .mha file.
        inverse: carry it from the fixed scan to the moving one instead.
        reference: an image with the grid of the result; needed with --inverse, and for a transform without a grid.
        series: which series of a DICOM folder, counted from 1.
    """
    warp_file(field, image, output, inverse, reference, series, labels=False, interpolation=interpolation, fill=fill)


def warp_file(
    field: str, image: str, output: str, inverse: bool, reference: str | None, series: int | None, **options: Any
) -> None:
    from monai_ext.io import Displacement
    from monai_ext.io.channels import read_channels
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, image, reference)
    if inverse and reference is None:
        raise InputError("--inverse needs the moving image as --reference, for the grid of the result")
    channels = read_channels(image, series)
    grid = channels.scans[0].grid
    displacement = (
        Displacement.read_as_stored(field, grid).inverse(reference) if inverse else Displacement.read(field, reference)
    )
    if not displacement.moving_box().overlaps(grid):
        raise InputError(f"{image}: it lies outside the region that {field} reads from; is the direction right?")
    displacement.save_warped(output, channels, **options)
