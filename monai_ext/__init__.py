"""Deformable 3D medical image registration for MONAI."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from monai_ext.errors import InputError
from monai_ext.version import __version__ as __version__

if TYPE_CHECKING:
    from monai_ext.apps.follow_up import follow_up
    from monai_ext.apps.motion_correct import motion_correct
    from monai_ext.apps.segment import segment
    from monai_ext.apps.template import template
    from monai_ext.cohort import register_cohort
    from monai_ext.evaluation import evaluate
    from monai_ext.io import Displacement
    from monai_ext.job import register
    from monai_ext.registrar import Registrar
    from monai_ext.results import Registration
    from monai_ext.training import train

__all__ = [
    "Displacement",
    "InputError",
    "Registrar",
    "Registration",
    "evaluate",
    "follow_up",
    "motion_correct",
    "register",
    "register_cohort",
    "segment",
    "template",
    "train",
]
_HOMES = {
    "Displacement": "io",
    "Registrar": "registrar",
    "Registration": "results",
    "evaluate": "evaluation",
    "follow_up": "apps.follow_up",
    "motion_correct": "apps.motion_correct",
    "register": "job",
    "register_cohort": "cohort",
    "segment": "apps.segment",
    "template": "apps.template",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Import PyTorch and MONAI on first use, so that `--help` does not wait for them."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    # A config can import only the top of a package.
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
