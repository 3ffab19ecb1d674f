"""`monai-ext follow_up`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.commands.many import print_verdicts, with_bundle_flags


@with_bundle_flags
def follow_up(visits: str, *, output_dir: str, **options: Any) -> None:
    """Carry lesions from each patient's first visit to the later ones, and write their figures and a page each.

    Args:
        visits: a CSV with the columns patient, visit, image, label and any map_NAME, such as map_ADC.
    """
    from monai_ext.apps import follow_up as job

    rows = job.follow_up(visits, output_dir, **options)
    print_verdicts(rows, "measurements", Path(output_dir, job.INDEX), Path(output_dir, job.TABLE))
