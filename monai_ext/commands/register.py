"""`monai-ext register`."""

from __future__ import annotations

from typing import Any

from monai_ext.commands.flags import with_flags


@with_flags(without=["dataset_dir"])
def register(fixed: str, moving: str, *, output_dir: str, **options: Any) -> None:
    """Register MOVING to FIXED, and write the field, the warped image, the metrics and a report.

    Args:
    """
    from monai_ext import job

    print(job.summary(job.register(fixed, moving, output_dir, **options), output_dir))
