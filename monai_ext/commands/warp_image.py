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
    across_patients: bool = False,
) -> None:
    """Carry a 3D, 4D or vector IMAGE of the moving scan's space onto the fixed grid.

    Args:
        field: a displacement field, an ITK transform file or a DICOM registration.
        image: NIfTI, NRRD, MetaImage, a DICOM series or an RTDOSE.
        output: a .nii, .nii.gz, .nrrd or .mha file; for a dose also a .dcm file.
        inverse: carry it from the fixed scan to the moving one instead.
        reference: an image with the grid of the result; needed with --inverse, for a transform without a grid, and as
            a DICOM series for a .dcm output.
        series: which series of a DICOM folder, counted from 1.
        across_patients: carry a dose even if its patient id is not that of the reference.
    """
    options = {"interpolation": interpolation, "fill": fill, "across_patients": across_patients}
    warp_file(field, image, output, inverse, reference, series, labels=False, **options)


def warp_file(
    field: str, image: str, output: str, inverse: bool, reference: str | None, series: int | None, **options: Any
) -> None:
    from monai_ext.io import Displacement
    from monai_ext.io.channels import read_channels, read_layers
    from monai_ext.io.dicom.registration import check_spaces
    from monai_ext.io.reading import read_place
    from monai_ext.io.writing import check_not_input

    scan = options.pop("scan", None)
    check_not_input(output, field, image, reference, scan)
    if inverse and reference is None:
        raise InputError("--inverse needs the moving image as --reference, for the grid of the result")
    target = None if reference is None else read_place(reference)
    if options["labels"]:
        channels = read_layers(image, scan, target.grid if target else None)
    else:
        channels = read_channels(image, series, nearest=options["interpolation"] == "nearest")
    source = channels.place()
    check_spaces(field, *((source, target) if inverse else (target, source)))
    if inverse:
        displacement = Displacement.read_as_stored(field, source.grid).inverse(target)
    else:
        displacement = Displacement.read(field, target)
    if not displacement.moving_box().overlaps(source.grid):
        raise InputError(f"{image}: it lies outside the region that {field} reads from; is the direction right?")
    displacement.save_warped(output, channels, reference=target, **options)
