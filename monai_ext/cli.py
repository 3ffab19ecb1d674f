"""The command line."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import fire
from fire.decorators import SetParseFn

from monai_ext.errors import exit_on_input_error


def main() -> None:
    # Fire objects to an unknown option only after calling the command, so commands queue their work.
    queued: list[Callable[[], None]] = []

    @SetParseFn(str)  # A file may be named 1e3 or [1].
    def register(
        fixed: str,
        moving: str,
        *,
        output_dir: str,
        bundle: str = "general",
        moving_label: str | None = None,
        fixed_label: str | None = None,
        fixed_mask: str | None = None,
        moving_mask: str | None = None,
        fixed_landmarks: str | None = None,
        moving_landmarks: str | None = None,
        device: str | None = None,
    ) -> None:
        """Register MOVING to FIXED, and write the field, the warped image and the metrics.

        Args:
            fixed: the scan whose grid every output is on; NIfTI, NRRD or MetaImage.
            moving: the scan that is warped.
            output_dir: the folder for the results.
            bundle: a shipped bundle's name, or a bundle's folder.
            moving_label: a label map to warp along.
            fixed_label: a label map to score the warped one against.
            fixed_mask: only the fixed scan's voxels inside it steer the result.
            moving_mask: the same for the moving scan.
            fixed_landmarks: a CSV of points in LPS millimeters, to score the result.
            moving_landmarks: the corresponding points.
            device: such as cpu or cuda:1; by default CUDA if there is one.
        """
        files = {
            "fixed": fixed,
            "moving": moving,
            "output_dir": output_dir,
            "fixed_label": fixed_label,
            "moving_label": moving_label,
            "fixed_mask": fixed_mask,
            "moving_mask": moving_mask,
            "fixed_landmarks": fixed_landmarks,
            "moving_landmarks": moving_landmarks,
        }
        queued.append(partial(_register, bundle, device, files))

    fire.Fire({"register": register}, name="monai-ext")
    with exit_on_input_error():
        for work in queued:
            work()


def _register(bundle: str, device: str | None, files: dict[str, Any]) -> None:
    from monai_ext.job import RegistrationJob
    from monai_ext.registrar import Registrar

    metrics = RegistrationJob(**files).run(Registrar(bundle, device).pipeline)
    for group, key, title in (
        ("similarity", "nmi", "Normalized mutual information"),
        ("overlap", "dice", "Dice"),
        ("landmarks", "tre_mm", "Landmark error, mm"),
    ):
        if group in metrics:
            values = (metrics[group][stage][key] for stage in ("before", "after"))
            print(f"{title}:", " -> ".join("no overlap" if value is None else f"{value:.3f}" for value in values))
    print(f"Folded voxels: {metrics['folded_percent']:.3f} %")
    print(f"Results are in {files['output_dir']}")
