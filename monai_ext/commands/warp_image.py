"""`monai-ext warp_image`."""

from __future__ import annotations

from monai_ext.errors import InputError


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
    warp_file(field, image, output, inverse, reference, series, labels=False)


def warp_file(
    field: str, image: str, output: str, inverse: bool, reference: str | None, series: int | None, labels: bool
) -> None:
    from monai_ext.io import Displacement, read_volumes
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, image, reference)
    if inverse and reference is None:
        raise InputError("--inverse needs the moving image as --reference, for the grid of the result")
    volumes = read_volumes(image, series)
    grid = volumes.scans[0].grid
    displacement = (
        Displacement.read_as_stored(field, grid).inverse(reference) if inverse else Displacement.read(field, reference)
    )
    if not displacement.moving_box().overlaps(grid):
        raise InputError(f"{image}: it lies outside the region that {field} reads from; is the direction right?")
    displacement.save_warped(output, volumes, labels)
