"""`monai-ext warp_labels`."""

from __future__ import annotations

from monai_ext.commands.flags import with_help
from monai_ext.commands.warp_image import warp_file


@with_help(interpolation="label_interpolation")
def warp_labels(
    field: str,
    labels: str,
    output: str,
    *,
    inverse: bool = False,
    reference: str | None = None,
    interpolation: str | None = None,
    fill: int | None = None,
) -> None:
    """As warp_image, for a label map, which keeps its type and ids. A .seg.nrrd file keeps its segments.

    Args:
        fill: the id outside the label map; by default 0.
    """
    warp_file(field, labels, output, inverse, reference, None, labels=True, interpolation=interpolation, fill=fill)
