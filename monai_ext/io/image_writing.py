"""Writing an image in the format that its name asks for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import intent_codes

from monai_ext.errors import InputError
from monai_ext.geometry import Grid
from monai_ext.io.layout import RAS_VECTORS, Layout
from monai_ext.io.metaimage import write_metaimage
from monai_ext.io.nifti import is_nifti, write_nifti
from monai_ext.io.nrrd import write_nrrd
from monai_ext.io.segments import fields_on, is_segmentation_name


def write_channels(
    path: Path, channels: Sequence[Iterable[np.ndarray]], dtype: Any, grid: Grid, layout: Layout | None = None
) -> None:
    """Write NIfTI, NRRD or MetaImage. Each channel comes as its values on each of `grid.slabs()`."""
    layout, count, suffix = layout or Layout(), len(channels), path.suffix.lower()
    if is_nifti(path):
        intent, shape = str(intent_codes.label[layout.intent]), layout.nifti_shape(count)
        write_nifti(path, itertools.chain(*channels), dtype, grid, shape, intent, layout.seconds)
        return
    if layout.intent == RAS_VECTORS and count == 3:  # In the other formats, ITK takes vectors to be LPS.
        channels = [map(np.negative, channels[0]), map(np.negative, channels[1]), channels[2]]
    is_interleaved = bool(layout.intent or (layout.segments and suffix == ".nrrd") or is_segmentation_name(path))
    pieces = _bytes(channels, dtype, is_interleaved)
    if suffix == ".nrrd":
        axis = (0 if is_interleaved else 3, "vector" if layout.intent else "list", count)
        write_nrrd(path, pieces, dtype, grid, axis if count > 1 else None, fields_on(grid, layout.segments))
    elif suffix in (".mha", ".mhd"):
        write_metaimage(path, pieces, dtype, grid, *((count, 1) if is_interleaved else (1, count)), layout.seconds)
    else:
        raise InputError(f"{path.name}: the name must end in .nii or .nii.gz, .nrrd, .mha or .mhd")


def write_array(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write a 3D image in the array's type."""
    write_channels(path, [(array[..., span] for span, _ in grid.slabs())], array.dtype, grid)


def _bytes(channels: Sequence[Iterable[np.ndarray]], dtype: Any, is_interleaved: bool) -> Iterator[memoryview]:
    for piece in map(np.stack, zip(*channels, strict=True)) if is_interleaved else itertools.chain(*channels):
        yield np.asarray(piece, np.dtype(dtype).newbyteorder("<")).ravel("F").data.cast("B")
