"""Deformable 3D medical image registration for MONAI."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_ext.errors import InputError

if TYPE_CHECKING:
    from monai_ext.registrar import Registrar
    from monai_ext.registration import Registration

__version__ = "0.1.0"
__all__ = ["InputError", "Registrar", "Registration"]


def __getattr__(name: str) -> Any:
    """Import PyTorch and MONAI on first use, so that `--help` does not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.lower()}"), name)
