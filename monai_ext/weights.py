"""Loading a bundle's weights."""

from __future__ import annotations

from pathlib import Path

from torch import nn

from monai_ext.errors import InputError
from monai_ext.io.bundles import WEIGHTS, check_format
from monai_ext.io.checkpoints import read_checkpoint


def load_weights(network: nn.Module, bundle_root: str | Path) -> nn.Module:
    """Give a network all of its weights from a bundle's folder, or refuse."""
    check_format(Path(bundle_root))
    path = Path(bundle_root, WEIGHTS)
    stored, wanted = read_checkpoint(path), network.state_dict()
    stored = stored if isinstance(stored, dict) else {}
    for name in [*wanted, *stored]:
        if name not in wanted or getattr(stored.get(name), "shape", None) != wanted[name].shape:
            raise InputError(f"{path}: these weights do not fit the configured network; they differ at {name}")
        if not stored[name].isfinite().all():
            raise InputError(f"{path}: {name} is not finite")
    network.load_state_dict(stored)
    return network
