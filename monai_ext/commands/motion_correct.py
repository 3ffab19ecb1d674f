"""`monai-ext motion_correct`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monai_ext.commands.flags import with_help
from monai_ext.commands.many import print_doubts, print_verdicts, with_bundle_flags


@with_bundle_flags
@with_help(interpolation="interpolation", fill="fill")
def motion_correct(
    source: str,
    *,
    output_dir: str,
    deformable: bool = False,
    reference_volume: int = 1,
    mask: str | None = None,
    series: int | None = None,
    interpolation: str = "linear",
    fill: float | None = None,
    keep_doubtful: bool = False,
    **options: Any,
) -> None:
    """Align the volumes of a 4D file or a DICOM series, and write the corrected series and a table of motion.

    Args:
        source: the series.
        deformable: also undo deformation, such as breathing's.
        reference_volume: the volume that the others are aligned to, counted from 1.
        mask: only the reference volume's voxels inside it steer the result.
        series: which series of a DICOM folder, counted from 1.
        keep_doubtful: move a volume even if its registration is doubtful.
    """
    from monai_ext.apps import motion_correct as job

    options |= {"deformable": deformable, "reference_volume": reference_volume, "mask": mask, "series": series}
    options |= {"interpolation": interpolation, "fill": fill, "keep_doubtful": keep_doubtful}
    rows = job.motion_correct(source, output_dir, **options)
    print_doubts(rows, "volume", "was not moved")
    print_verdicts(rows, "volumes", Path(output_dir, job.CORRECTED), Path(output_dir, job.TABLE))
