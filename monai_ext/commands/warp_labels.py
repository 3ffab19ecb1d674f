"""`monai-ext warp_labels`."""

from __future__ import annotations

from monai_ext.commands.warp_image import warp_file


def warp_labels(field: str, labels: str, output: str, *, inverse: bool = False, reference: str | None = None) -> None:
    """As warp_image, for a label map, which keeps its type and ids."""
    warp_file(field, labels, output, inverse, reference, None, labels=True)
