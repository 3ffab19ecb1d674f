"""Writing MetaImage files, piece by piece. SimpleITK would need all voxels at once."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from scipy.linalg import block_diag

from monai_ext.geometry import Grid
from monai_ext.io.itk_images import geometry

REMARK = "Comment = Written by monai_ext"
_WHOLE_NUMBERS = {1: "CHAR", 2: "SHORT", 4: "INT", 8: "LONG_LONG"}


def write_metaimage(
    path: Path,
    pieces: Iterable[bytes | memoryview],
    dtype: Any,
    grid: Grid,
    components: int = 1,
    volumes: int = 1,
    seconds: float = 1.0,
) -> None:
    """Write little-endian voxels in the file's order: the components fastest, and the volumes slowest."""
    count = 4 if volumes > 1 else 3
    origin, spacing, direction = geometry(grid)
    axes = block_diag(np.reshape(direction, (3, 3)), 1)[:count, :count].T

    def header(compressed_size: int) -> bytes:
        values = {
            "ObjectType": ["Image"],
            "NDims": [count],
            "BinaryData": [True],
            "BinaryDataByteOrderMSB": [False],
            "CompressedData": [True],
            "CompressedDataSize": [f"{compressed_size:<20}"],
            "TransformMatrix": axes.ravel().tolist(),
            "Offset": [*origin, 0][:count],
            "ElementSpacing": [*spacing, seconds or 1.0][:count],
            "DimSize": [*grid.shape, volumes][:count],
            "ElementNumberOfChannels": [components],
            "ElementType": [_element_type(np.dtype(dtype))],
            "ElementDataFile": ["LOCAL"],
        }
        return "\n".join([REMARK, *(f"{key} = {' '.join(map(str, one))}" for key, one in values.items()), ""]).encode()

    with path.open("wb") as file:
        start, compressor = file.write(header(0)), isal_zlib.compressobj(1)
        for piece in pieces:
            file.write(compressor.compress(piece))
        file.write(compressor.flush())
        size = file.tell() - start
        file.seek(0)
        file.write(header(size))


def _element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "MET_FLOAT" if dtype.itemsize == 4 else "MET_DOUBLE"
    return f"MET_{'U' * (dtype.kind == 'u')}{_WHOLE_NUMBERS[dtype.itemsize]}"
