"""`monai-ext cohort`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.commands.flags import with_flags
from monai_ext.commands.many import print_verdicts
from monai_ext.options import COLUMNS


@with_flags(without=[*COLUMNS, "dataset_dir", "field"])
def cohort(
    source: str,
    *,
    output_dir: str,
    atlas: str | None = None,
    atlas_label: str | None = None,
    to_atlas: bool = False,
    **options: Any,
) -> None:
    """Register many pairs, and write a table and an index page. A rerun does only what is missing.

    Args:
        source: a CSV with the columns fixed and moving or, with --atlas, a folder of scans.
        atlas: a scan to warp onto each of the folder's.
        atlas_label: its label map.
        to_atlas: warp each scan onto the atlas instead.
    """
    from monai_ext.cohort import INDEX, TABLE, register_cohort

    rows = register_cohort(source, output_dir, atlas, atlas_label, to_atlas, **options)
    print_verdicts(rows, "pairs", Path(output_dir, INDEX), Path(output_dir, TABLE))
