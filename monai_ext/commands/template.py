"""`monai-ext template`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.commands.many import print_doubts, print_verdicts, with_bundle_flags


@with_bundle_flags
def template(scans: str, *, output_dir: str, rounds: int = 3, keep_doubtful: bool = False, **options: Any) -> None:
    """Build the unbiased mean of a cohort, with each scan's transform and, given labels, a fused label map.

    Args:
        scans: a folder with images/ and optionally labels/, or any other layout that training takes.
        rounds: how often every scan is registered.
        keep_doubtful: average a scan in even if its registration is doubtful.
    """
    from monai_ext.apps import template as job

    rows = job.template(scans, output_dir, rounds=rounds, keep_doubtful=keep_doubtful, **options)
    print_doubts(rows, "scan", "was left out")
    print_verdicts(rows, "scans", Path(output_dir, job.TEMPLATE), Path(output_dir, job.TABLE))
