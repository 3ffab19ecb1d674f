"""`monai-ext segment`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.commands.many import print_doubts, print_verdicts, with_bundle_flags


@with_bundle_flags
def segment(
    target: str,
    *,
    atlases: str,
    output_dir: str,
    series: int | None = None,
    volume: int | None = None,
    keep_doubtful: bool = False,
    **options: Any,
) -> None:
    """Label TARGET from several atlases, weighted by local agreement, and write a map of confidence.

    Args:
        target: the scan to label.
        atlases: a folder with images/ and labels/, or any other layout that training takes.
        series: which series of a DICOM folder, counted from 1.
        volume: which volume of a 4D scan, counted from 1.
        keep_doubtful: let an atlas vote even if its registration is doubtful.
    """
    from monai_ext.apps import segment as job

    rows = job.segment(
        target, atlases, output_dir, series=series, volume=volume, keep_doubtful=keep_doubtful, **options
    )
    print_doubts(rows, "atlas", "was left out")
    print_verdicts(rows, "atlases", Path(output_dir, job.LABELS), Path(output_dir, job.TABLE))
