"""`monai-ext warp_labels`."""

from __future__ import annotations

from monai_ext.commands.flags import with_help
from monai_ext.commands.warp_image import warp_file


@with_help(interpolation="label_interpolation", label_names="label_names")
def warp_labels(
    field: str,
    labels: str,
    output: str,
    *,
    inverse: bool = False,
    reference: str | None = None,
    interpolation: str | None = None,
    fill: int | None = None,
    scan: str | None = None,
    dicom: str | None = None,
    label_names: str | None = None,
) -> None:
    """As warp_image, for a label map, which keeps its type and ids, or for a .seg.nrrd file, an RTSTRUCT or a SEG.

    Args:
        output: an image, a .seg.nrrd file, or a .dcm file that belongs to the DICOM series given as --reference.
        fill: the id outside the label map; by default 0.
        scan: the scan that an RTSTRUCT or SEG was drawn on, to check it against and to read it on.
        dicom: what a .dcm output is, rtstruct or seg; by default an RTSTRUCT stays one, and all else becomes a SEG.
    """
    options = {"interpolation": interpolation, "fill": fill, "scan": scan, "dicom": dicom, "label_names": label_names}
    warp_file(field, labels, output, inverse, reference, None, labels=True, **options)
