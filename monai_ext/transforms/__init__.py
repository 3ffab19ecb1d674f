"""From two scans as they come to two tensors on one grid, and MONAI transforms for anyone's `Compose`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from monai_ext.transforms.augmentation import Augmentation
from monai_ext.transforms.intensity import match_intensities
from monai_ext.transforms.pre_alignment import PreAlignment
from monai_ext.transforms.visit import VisitMotion
from monai_ext.transforms.volume import Volume
from monai_ext.transforms.working_grid import WorkingGrid

_MONAI_TRANSFORMS = {
    "ApplyField": "warping",
    "Foerstner": "features",
    "MIND": "features",
    "PreAlign": "registering",
    "RandFollowUp": "follow_up",
    "Register": "registering",
    "SaveField": "warping",
}
__all__ = ["Augmentation", "PreAlignment", "VisitMotion", "Volume", "WorkingGrid", "match_intensities"]
__all__ += [name + ending for name in _MONAI_TRANSFORMS for ending in ("", "d")]


def __getattr__(name: str) -> Any:
    """The MONAI transforms load on first use, because they stand on the pipeline, which stands on the rest."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MONAI_TRANSFORMS.get(name) or _MONAI_TRANSFORMS[name[:-1]]
    return getattr(import_module(f"{__name__}.{module}"), name)
