"""The values of DICOM frames. ITK's GDCM decodes whatever is compressed."""

from __future__ import annotations

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from monai_ext.io.decoding import decoding
from monai_ext.io.dicom.files import SCREEN_CAPTURES, opened
from monai_ext.io.dicom.frames import Frame, Instance
from monai_ext.io.itk_images import without_warnings

_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_PIXEL_FORMAT = "Rows Columns SamplesPerPixel BitsAllocated BitsStored HighBit PixelRepresentation PixelData"


def read_values(frames: Sequence[Frame]) -> np.ndarray:
    """Return `(frames, rows, columns)`, with each frame's own slope and intercept applied."""
    result = np.empty((len(frames), *frames[0].file.size[::-1]), _value_type(frames))
    by_file: dict[Instance, list[tuple[int, Frame]]] = defaultdict(list)
    for place, frame in enumerate(frames):
        by_file[frame.file].append((place, frame))
    for file, wanted in by_file.items():
        with decoding(file.path):
            if file.is_color:
                raise ValueError("its pixels are in color")
            stored = _plain_values(file)
            if stored is None and file.is_classic and not file.is_plain:
                result[wanted[0][0]] = _by_itk(file.path)[0]
                continue
            stored = stored_values(file) if stored is None else stored
        for place, frame in wanted:
            result[place] = stored[frame.index]
            if frame.slope != 1:
                result[place] *= result.dtype.type(frame.slope)
            if frame.intercept:
                result[place] += result.dtype.type(frame.intercept)
    return result


def stored_values(file: Instance) -> np.ndarray:
    """Return `(frames, rows, columns)` as they are stored, in any transfer syntax."""
    with opened(file.path) as data:
        syntax = data.file_meta.get("TransferSyntaxUID")
        if syntax is None:
            data.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2" + ("" if data.original_encoding[0] else ".1")
        is_for_itk = syntax is not None and syntax.is_compressed
        return np.reshape(
            _unscaled_by_itk(data, file.count) if is_for_itk else data.pixel_array, (file.count, *file.size[::-1])
        )


def _value_type(frames: Sequence[Frame]) -> np.dtype:
    """The stored type, or else the smallest that holds all that the frames can mean."""
    kinds = {(one.file.dtype, one.file.bits, one.slope, one.intercept) for one in frames}
    if all(kind[2:] == (1, 0) for kind in kinds):
        return np.result_type(*(kind[0] for kind in kinds))
    if any(slope % 1 or intercept % 1 for *_, slope, intercept in kinds):
        return np.dtype(np.float64)
    largest = max(2 ** (bits - (dtype.kind == "i")) * abs(slope) + abs(shift) for dtype, bits, slope, shift in kinds)
    return np.dtype(np.int16 if largest <= 2**15 else np.int32 if largest <= 2**31 else np.float64)


def _plain_values(file: Instance) -> np.ndarray | None:
    """Uncompressed pixels nearly always end their file, and taking them from there saves parsing it again."""
    shape = (file.count, *file.size[::-1])
    length = math.prod(shape) * file.dtype.itemsize
    if not file.is_plain:
        return None
    with file.path.open("rb") as stream:
        if stream.seek(0, os.SEEK_END) < length + 12:
            raise EOFError("it is truncated")
        stream.seek(-length - 12, os.SEEK_END)
        start = stream.read(12)
        if _PIXEL_DATA not in (start[:4], start[4:8]) or int.from_bytes(start[8:], "little") != length:
            return None
        values = np.fromfile(stream, file.dtype).reshape(shape)
    if unused := 8 * file.dtype.itemsize - file.bits:
        values <<= unused
        values >>= unused
    return values


def _by_itk(path: Path) -> np.ndarray:
    """Return `(frames, rows, columns)`, rescaled as the top of the header says."""
    with without_warnings():
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))


def _unscaled_by_itk(data: Any, count: int) -> np.ndarray:
    """ITK would apply the first frame's slope to all. So it gets a copy that holds nothing but the pixels."""
    import pydicom

    bare = pydicom.Dataset({data[keyword].tag: data[keyword] for keyword in _PIXEL_FORMAT.split()})
    bare.SOPClassUID, bare.SOPInstanceUID = SCREEN_CAPTURES[3], pydicom.uid.generate_uid()
    bare.NumberOfFrames, bare.PhotometricInterpretation = count, "MONOCHROME2"
    bare.file_meta = pydicom.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = data.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        return _by_itk(path)
