"""Writing NRRD files. SimpleITK would need all voxels at once, and cannot write the layers that 3D Slicer reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from monai_ext.geometry import RAS_TO_LPS, Grid

REMARK = "# Written by monai_ext"


def write_nrrd(
    path: Path,
    pieces: Iterable[bytes | memoryview],
    dtype: Any,
    grid: Grid,
    extra_axis: tuple[int, str, int] | None = None,
    fields: Mapping[str, str] | None = None,
) -> None:
    """Write little-endian voxels in the file's order. An `extra_axis` is its place among the axes, kind and size."""
    *directions, origin = (_vector(column) for column in (RAS_TO_LPS @ grid.affine)[:3].T.tolist())
    axes = [(str(size), "domain", direction) for size, direction in zip(grid.shape, directions, strict=True)]
    if extra_axis:
        axes.insert(extra_axis[0], (str(extra_axis[2]), extra_axis[1], "none"))
    sizes, kinds, steps = (" ".join(part) for part in zip(*axes, strict=True))
    name = np.dtype(dtype).name
    header = {
        "type": {"float32": "float", "float64": "double"}.get(name, name),
        "dimension": len(axes),
        "space": "left-posterior-superior",
        "sizes": sizes,
        "space directions": steps,
        "kinds": kinds,
        "endian": "little",
        "encoding": "gzip",
        "space origin": origin,
    }
    lines = ["NRRD0004", REMARK, *(f"{key}: {value}" for key, value in header.items())]
    lines += [f"{_escaped(key)}:={_escaped(value)}" for key, value in (fields or {}).items()]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "\n"]).encode(errors="surrogateescape"))
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as voxels:
            for piece in pieces:
                voxels.write(piece)


def _vector(values: Sequence[float]) -> str:
    return f"({','.join(map(repr, values))})"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")
