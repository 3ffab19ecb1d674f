"""Deformable 3D medical image registration for MONAI."""

from __future__ import annotations

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from monai_ext.errors import InputError

if TYPE_CHECKING:
    from monai_ext.displacement import Displacement
    from monai_ext.registrar import Registrar
    from monai_ext.registration import Registration

# PyTorch then asks Linux for huge pages, as NumPy does; page faults otherwise take a fifth of a registration.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__version__ = "0.2.0"
__all__ = ["Displacement", "InputError", "Registrar", "Registration"]


def __getattr__(name: str) -> Any:
    """Import PyTorch and MONAI on first use, so that `--help` does not wait for them."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.{name.lower()}"), name)
    # A config can import only the top of a package.
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
