"""Files of tensors."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import torch

from monai_ext.errors import InputError
from monai_ext.io.writing import staged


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
    with staged(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
