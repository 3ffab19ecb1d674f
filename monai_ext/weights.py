"""Reading and writing a bundle's weights."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_ext.bundle_files import WEIGHTS, check_format
from monai_ext.data.writing import staged
from monai_ext.errors import InputError


def read_checkpoint(path: Path) -> Any:
    """Load tensors and plain values onto the CPU; a file that holds code is refused."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each layer of the format has exception types of its own.
        raise InputError(f"{path}: not a readable file of weights ({type(error).__name__})") from error


def write_checkpoint(path: Path, contents: Any) -> None:
    """Replace `path` only once the new file is whole."""
    buffer = io.BytesIO()
    torch.save(contents, buffer)  # Writing to a file itself, PyTorch reports a full disk as an internal error.
    with staged(path.parent) as scratch:
        (scratch / path.name).write_bytes(buffer.getbuffer())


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
