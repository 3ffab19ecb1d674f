"""The 2D frames of a DICOM file, each with its place: one for a classic slice, many for an enhanced scan or dose."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.geometry import RAS_TO_LPS
from monai_ext.io.decoding import check_size
from monai_ext.io.dicom.files import (
    RTDOSE,
    SCREEN_CAPTURES,
    STRUCTURES,
    number,
    numbers,
    opened,
    read_start,
    short,
    sop_class,
    text,
)

_END_OF_THE_PIXEL_FORMAT = 0x0028FFFF
_SCOUT = re.compile(r"locali[sz]er|scout|topogram|surview|scanogram", re.IGNORECASE)
_TO_RAS = RAS_TO_LPS[:3, :3]


@dataclass(frozen=True, eq=False)
class Instance:
    """What the frames of one file share.

    Attributes:
        size: columns and rows.
        count: of its frames.
        dtype: of the stored values, of which `bits` are used.
        is_classic: whether it is a scan's single slice, with its place and scaling at the top of its header.
        is_plain: whether its values are stored as they are, in little-endian order.
        is_aside: whether it calls itself a scout or a screen capture.
    """

    path: Path
    sop_class: str
    uid: str
    series: str
    series_number: float
    study: str
    patient: str = field(repr=False)
    frame_of_reference: str
    modality: str
    size: tuple[int, int]
    count: int
    dtype: np.dtype
    bits: int
    is_classic: bool
    is_plain: bool
    is_color: bool
    is_aside: bool
    is_mosaic: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a file.

    Attributes:
        index: among the file's frames.
        origin: its first pixel, in RAS millimeters.
        axes: `(3, 2)`: the steps to the next column and to the next row.
        number: counts the slices of its series.
        order: sorts the frames of one place in the order of acquisition.
        seconds: its time of day.
    """

    file: Instance
    index: int
    origin: np.ndarray
    axes: np.ndarray
    slope: float
    intercept: float
    number: float
    order: tuple[float, ...]
    seconds: float = 0


def read_header(path: Path) -> Any:
    """Enough of a file to tell whether it is an image, and to place a classic slice."""
    return read_start(path, _END_OF_THE_PIXEL_FORMAT)


def scan_frames(path: Path, header: Any) -> list[Frame]:
    """None unless the file is a scan or a dose that says where its frames lie."""
    if sop_class(header) in STRUCTURES or not short(header, "Rows"):
        return []
    if not text(header, "NumberOfFrames") and sop_class(header) != RTDOSE:
        return frames_of(path, header)
    with opened(path, stop_before_pixels=True) as data:
        return frames_of(path, data)


def frames_of(path: Path, data: Any) -> list[Frame]:
    """Those of a dataset; none if it does not place them."""
    file = _instance(path, data)
    if "PerFrameFunctionalGroupsSequence" in data:
        if len(data.PerFrameFunctionalGroupsSequence) != file.count:
            raise ValueError(f"it describes {len(data.PerFrameFunctionalGroupsSequence)} of its {file.count} frames")
        frames = [_enhanced_frame(file, data, index) for index in range(file.count)]
        return [frame for frame in frames if frame] if all(frames) else []
    place = _place(data, data, data)
    if place is None:
        return []
    if file.sop_class == RTDOSE:
        return _dose_frames(file, data, *place)
    order = 0, number(data, "AcquisitionNumber"), number(data, "InstanceNumber")
    return (
        [Frame(file, 0, *place, *_rescale(data), order[2], order, _seconds(text(data, "AcquisitionTime")))]
        if file.count == 1
        else []
    )


def group(data: Any, index: int, keyword: str) -> Any:
    """A functional group of one frame: its own, or else the shared one, or else the dataset itself."""
    for groups in (data.PerFrameFunctionalGroupsSequence[index], *data.get("SharedFunctionalGroupsSequence", ())):
        if items := groups.get(keyword):
            return items[0]
    return data


def _instance(path: Path, data: Any) -> Instance:
    size, count = (short(data, "Columns"), short(data, "Rows")), int(number(data, "NumberOfFrames", 1))
    check_size((*size, 1, count), path)
    allocated, kind, image_type = short(data, "BitsAllocated"), sop_class(data), text(data, "ImageType")
    bits, photometric = short(data, "BitsStored", allocated), text(data, "PhotometricInterpretation")
    is_plain = text(data.file_meta, "TransferSyntaxUID") in ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
    return Instance(
        path,
        kind,
        uid=text(data, "SOPInstanceUID"),
        series=text(data, "SeriesInstanceUID"),
        series_number=number(data, "SeriesNumber"),
        study=text(data, "StudyInstanceUID"),
        patient=text(data, "PatientID"),
        frame_of_reference=text(data, "FrameOfReferenceUID"),
        modality=text(data, "Modality"),
        size=size,
        count=count,
        dtype=np.dtype(f"<{'i' if short(data, 'PixelRepresentation') else 'u'}{max(1, (allocated + 7) // 8)}"),
        bits=bits,
        is_classic=kind != RTDOSE and "PerFrameFunctionalGroupsSequence" not in data,
        is_plain=is_plain
        and allocated % 8 == 0
        and photometric == "MONOCHROME2"
        and short(data, "HighBit") == bits - 1,
        is_color=short(data, "SamplesPerPixel") > 1 or photometric == "PALETTE COLOR",
        is_aside=kind in SCREEN_CAPTURES
        or "SCREEN SAVE" in image_type
        or bool(_SCOUT.search(image_type + text(data, "SeriesDescription"))),
        is_mosaic="MOSAIC" in image_type,
    )


def _place(position: Any, orientation: Any, measures: Any) -> tuple[np.ndarray, np.ndarray] | None:
    origin, directions = numbers(position, "ImagePositionPatient"), numbers(orientation, "ImageOrientationPatient")
    spacing = numbers(measures, "PixelSpacing")
    if (len(origin), len(directions), len(spacing)) != (3, 6, 2) or not spacing.all():
        return None
    axes = directions.reshape(2, 3).T
    lengths = np.sqrt((axes * axes).sum(0))
    return (_TO_RAS @ origin, _TO_RAS @ axes / lengths * spacing[::-1]) if lengths.all() else None


def _rescale(data: Any) -> tuple[float, float]:
    return number(data, "RescaleSlope", 1) or 1, number(data, "RescaleIntercept")


def _seconds(time: str) -> float:
    found = re.match(r"(\d\d)(\d\d)(\d\d(\.\d+)?)", time)
    return 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3]) if found else 0


def _enhanced_frame(file: Instance, data: Any, index: int) -> Frame | None:
    place = _place(
        *(group(data, index, f"{name}Sequence") for name in ("PlanePosition", "PlaneOrientation", "PixelMeasures"))
    )
    if place is None:
        return None
    content = group(data, index, "FrameContentSequence")
    order = (
        content.get("TemporalPositionIndex") or 0,
        number(data, "AcquisitionNumber"),
        number(data, "InstanceNumber"),
        *np.ravel(content.get("DimensionIndexValues") or ()).tolist(),
        index,
    )
    rescale = _rescale(group(data, index, "PixelValueTransformationSequence"))
    seconds = _seconds(text(content, "FrameAcquisitionDateTime")[8:])
    return Frame(file, index, *place, *rescale, content.get("InStackPositionNumber") or 0, order, seconds)


def _dose_frames(file: Instance, data: Any, origin: np.ndarray, axes: np.ndarray) -> list[Frame]:
    offsets = numbers(data, "GridFrameOffsetVector") if file.count > 1 else np.zeros(1)
    if len(offsets) != file.count:
        raise ValueError(f"it places {len(offsets)} of its {file.count} frames")
    normal, scaling = np.cross(*axes.T) / np.linalg.norm(np.cross(*axes.T)), number(data, "DoseGridScaling")
    if scaling <= 0:
        raise ValueError("it has no DoseGridScaling")
    # The offsets either start at 0, or are the frames' z themselves.
    origins = origin + (offsets - offsets[0])[:, None] * normal
    return [Frame(file, index, place, axes, scaling, 0, index, (0,)) for index, place in enumerate(origins)]
