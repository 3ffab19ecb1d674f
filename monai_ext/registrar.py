"""Loading a bundle, for use from Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_ext.data import PairInputs
from monai_ext.errors import InputError, unwrap_input_error
from monai_ext.fields.device import choose_device
from monai_ext.inferers import RegistrationPipeline, Steering
from monai_ext.io.bundles import INFERENCE, find_bundle
from monai_ext.io.json_files import read_json
from monai_ext.options import NAMES
from monai_ext.results import Registration


def build_pipeline(config: dict[str, Any], **settings: Any) -> RegistrationPipeline:
    """Build the pipeline that an inference config declares, with some of its settings replaced."""
    with unwrap_input_error(), torch.random.fork_rng(devices=[]):  # Making layers draws random numbers.
        pipeline: RegistrationPipeline = ConfigParser(config | settings).get_parsed_content("pipeline")
    return pipeline


class Registrar:
    """Loads a bundle once, then registers any number of pairs with it.

    Args:
        bundle: the name of a shipped bundle, or a bundle's folder. A bundle's config is code: use only one you trust.
        device: such as `"cpu"` or `"cuda:1"`; by default CUDA if there is one.
        progress: show a bar on a terminal once a pair has taken two seconds.
        settings: replace top-level values of the bundle's `inference.json`, such as `refine=False`.

    Raises:
        InputError: for an unknown bundle, device or setting, or weights that do not fit.
    """

    def __init__(
        self,
        bundle: str | Path = "general",
        device: str | torch.device | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        root = find_bundle(bundle).resolve()
        config = read_json(root / INFERENCE)
        for name in settings:
            if name not in config or name in NAMES:
                raise InputError(f"{name}: not a setting of the bundle {bundle}")
        if settings.get("fast") and settings.get("best"):
            raise InputError("--fast and --best exclude each other")
        if device is not None:
            settings["device"] = str(choose_device(device))
        self.pipeline = build_pipeline(config, bundle_root=str(root), progress=progress, **settings)

    def __call__(
        self,
        fixed: Any,
        moving: Any,
        fixed_mask: Any = None,
        moving_mask: Any = None,
        *,
        steer_labels: tuple[Any, Any] | None = None,
        steer_landmarks: tuple[Any, Any] | None = None,
        stop_after: str | None = None,
        initial: Any = None,
        stiffness: float = 1.0,
        channels: Sequence[tuple[Any, Any]] = (),
    ) -> Registration:
        """Register `moving` to `fixed`. Each image is a path, a `MetaTensor`, an ITK image or a nibabel image.

        Args:
            fixed: the scan whose grid the result is on.
            moving: the scan that is warped.
            fixed_mask: only voxels where it is positive steer the result.
            moving_mask: the same for the moving scan.
            steer_labels: the fixed and the moving label map, to be aligned too.
            steer_landmarks: the fixed and the moving points, as files or `(N, 3)` in LPS millimeters, to be joined.
            stop_after: `"rigid"` or `"affine"`.
            initial: where to start: a transform's file, a `Displacement`, or a 4x4 matrix in LPS millimeters.
            stiffness: multiplies the stiffness that is chosen for the pair.
            channels: further images that drive the deformation too, such as `[(fixed_adc, moving_adc)]`. Each is
                placed by its own header.

        Raises:
            InputError: for an input that cannot be used.
        """
        labels, landmarks = steer_labels or (None, None), steer_landmarks or (None, None)
        given = PairInputs.read(
            fixed, moving, labels[0], labels[1], fixed_mask, moving_mask, landmarks[0], landmarks[1], channels=channels
        )
        steer = "both" if steer_labels and steer_landmarks else "labels" if steer_labels else "landmarks"
        steering = Steering.of(given, steer if steer_labels or steer_landmarks else None)
        return self.pipeline(
            given.fixed, given.moving, given.fixed_mask, given.moving_mask, steering, stop_after, initial, stiffness
        )
