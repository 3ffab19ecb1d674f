"""Refusing a file that is too large, or on which a decoder fails."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ext.errors import InputError

MAX_VOXELS = 2**30
"""512x512x4096. A header that claims more is refused before any memory is allocated."""


@contextmanager
def decoding(path: Path, kind: str = "image") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each decoder has exception types of its own.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = lines[-1 if "SimpleITK" in lines[0] else 0]
        raise InputError(f"{path}: not a readable {kind} ({cause[:200]})") from error


def check_size(shape: tuple[int, ...], name: object) -> None:
    if math.prod(shape[:3]) > MAX_VOXELS or math.prod(shape) > 3 * MAX_VOXELS:
        raise InputError(f"{name}: its header claims {shape} voxels, beyond the limit of 512x512x4096")
