"""Reading an RTSTRUCT or a SEG."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid
from monai_ext.geometry.outlines import bounding_box
from monai_ext.geometry.sections import OutlineCut, PixelCut, Sections, is_parallel
from monai_ext.io.dicom.files import RTSTRUCT, STRUCTURES, find_object, number, numbers, opened, sop_class, text
from monai_ext.io.dicom.frames import Frame, frames_of, group
from monai_ext.io.dicom.pixels import stored_values
from monai_ext.io.dicom.structure_set import Structure, StructureSet, unnamed
from monai_ext.io.label_names import LabelName, hex_color

_FLAT_MM = 0.5
_SAME_PLANE_MM = 0.02
_CODES = ("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence")


def read_structures(source: Any) -> StructureSet | None:
    """`None` unless `source` is such a file, or a folder with one."""
    path = find_object(source, STRUCTURES)
    if path is None:
        return None
    with opened(path) as data:
        found = (_from_contours if sop_class(data) == RTSTRUCT else _from_segments)(path, data)
    return replace(found, structures=_with_ids(found.structures))


def _with_ids(structures: list[Structure]) -> list[Structure]:
    """A label map's id comes back from the name that it was given. 0 is the background, and no id may occur twice."""
    wanted = [
        int(found[1]) if (found := re.fullmatch(r"Label (\d{1,9})", one.label.name)) else one.number
        for one in structures
    ]
    spare, ids = itertools.count(max([0, *wanted]) + 1), list[int]()
    for key in wanted:
        ids.append(key if key > 0 and key not in ids else next(spare))
    return [replace(one, number=key) for one, key in zip(structures, ids, strict=True)]


def _from_contours(path: Path, data: Any) -> StructureSet:
    drawn = defaultdict(list)
    for item in data.ROIContourSequence:
        drawn[item.ReferencedROINumber].append(item)
    kinds = {
        item.get("ReferencedROINumber"): text(item, "RTROIInterpretedType")
        for item in data.get("RTROIObservationsSequence", ())
    }
    frames = data.get("ReferencedFrameOfReferenceSequence") or [data]
    structures, outlines = [], []
    for roi in data.StructureSetROISequence:
        key, items = int(roi.ROINumber), drawn[roi.ROINumber]
        closed, marks = _contours([contour for item in items for contour in item.get("ContourSequence") or ()])
        color = None
        with suppress(ValueError, IndexError):
            color = hex_color(numbers(items[0], "ROIDisplayColor").tolist())
        frame = text(roi, "ReferencedFrameOfReferenceUID") or text(frames[0], "FrameOfReferenceUID")
        label = LabelName(_name(roi.get("ROIName")) or unnamed(key), color)
        structures.append(Structure(key, label, frame, None, marks, {"RTROIInterpretedType": kinds.get(key, "")}))
        outlines.append(closed)
    common = _normal(list(itertools.chain(*outlines)))
    structures = [
        replace(one, body=_body(closed, common, f"{path}: {one.label.name}"))
        for one, closed in zip(structures, outlines, strict=True)
    ]
    studies = [study for frame in frames for study in frame.get("RTReferencedStudySequence", ())]
    series = {
        text(one, "SeriesInstanceUID") for study in studies for one in study.get("RTReferencedSeriesSequence", ())
    }
    return StructureSet(str(path), structures, series)


def _name(value: Any) -> str:
    """A backslash in it has split it into several values."""
    return (value or "" if isinstance(value, str | None) else "\\".join(value)).strip()


def _contours(items: Sequence[Any]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The closed ones in RAS millimeters, and the others in LPS. One that occurs twice would cancel itself."""
    closed, marks = {}, []
    for item in items:
        points = numbers(item, "ContourData").reshape(-1, 3)
        if len(points) < number(item, "NumberOfContourPoints") - 1:
            raise EOFError("a contour is truncated")
        if not text(item, "ContourGeometricType").startswith("CLOSED"):
            marks += [points] if len(points) else []
        elif _area(points).any():
            closed[points.tobytes()] = points @ RAS_TO_LPS[:3, :3]
    return list(closed.values()), marks


def _area(outline: np.ndarray) -> np.ndarray:
    """As a vector along its normal; twice as long."""
    spokes = outline - outline[:1]
    return np.asarray(np.cross(spokes[:-1], spokes[1:]).sum(0).round(9))


def _normal(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """The direction across which most of their area lies."""
    areas = np.reshape([_area(outline) for outline in outlines], (-1, 3))
    normal = np.linalg.eigh(areas.T @ areas)[1][:, -1]
    return np.asarray(normal * np.sign(normal[np.abs(normal).argmax()]))


def _body(outlines: list[np.ndarray], common_normal: np.ndarray, name: str) -> Sections | None:
    if not outlines:
        return None
    for normal in (common_normal, _normal(outlines)):
        if (unevenness := max(np.ptp(outline @ normal) for outline in outlines)) < _FLAT_MM:
            heights = [float((outline @ normal).mean()) for outline in outlines]
            planes = _by_plane(heights, _SAME_PLANE_MM + unevenness)
            cuts = [OutlineCut([outlines[index] for index in plane]) for plane in planes]
            return Sections(cuts, normal, np.zeros((len(cuts), 2)))
    raise InputError(f"{name}: its contours do not lie in parallel planes")


def _by_plane(heights: Sequence[float], slack: float) -> list[np.ndarray]:
    order = np.argsort(heights)
    return np.split(order, 1 + np.flatnonzero(np.diff(np.take(heights, order)) > slack))


def _from_segments(path: Path, data: Any) -> StructureSet:
    frames = frames_of(path, data)
    if not frames:
        raise InputError(f"{path}: its header does not say where its pixels lie")
    normal = np.cross(*frames[0].axes.T) / np.linalg.norm(np.cross(*frames[0].axes.T))
    planes = [Grid((*one.file.size, 1), from_matvec(np.column_stack([one.axes, normal]), one.origin)) for one in frames]
    if not all(is_parallel(np.cross(*one.axes.T) / np.linalg.norm(np.cross(*one.axes.T)), normal) for one in frames):
        raise InputError(f"{path}: its frames are not parallel")
    cuts = defaultdict(list)
    for frame, key, mask in _masks(data, frames):
        if box := bounding_box(mask):
            plane = planes[frame.index].box([*box[0], 0], [*box[1], 1])
            cuts[key].append(PixelCut(mask[*map(slice, *box)].copy(), plane))
    structures = []
    for segment in data.SegmentSequence:
        if key := int(segment.SegmentNumber):
            own = sorted(cuts[key], key=lambda cut: float(cut.plane.affine[:3, 3] @ normal))
            body = Sections(own, normal, np.zeros((len(own), 2))) if own else None
            label = LabelName(_name(segment.get("SegmentLabel")) or unnamed(key), _segment_color(segment))
            if body and (np.diff(body.heights) < _SAME_PLANE_MM / 2).any():
                raise InputError(f"{path}: {label.name} has several frames at one place")
            meaning = {keyword: _code(segment[keyword][0]) for keyword in _CODES if segment.get(keyword)}
            structures.append(Structure(key, label, frames[0].file.frame_of_reference, body, (), meaning))
    measures = group(data, 0, "PixelMeasuresSequence")
    spacing, thickness = abs(number(measures, "SpacingBetweenSlices")), number(measures, "SliceThickness")
    steps = np.array([(frame.origin - frames[0].origin) @ normal for frame in frames]) / (spacing or 1)
    is_true = np.abs(steps - steps.round()).max() < 0.2
    series = {text(one, "SeriesInstanceUID") for one in data.get("ReferencedSeriesSequence", ())}
    return StructureSet(str(path), structures, series, planes[0], spacing if is_true else 0, thickness)


def _masks(data: Any, frames: Sequence[Frame]) -> Iterator[tuple[Frame, int, np.ndarray]]:
    """Each frame with a segment's number and its `(I, J)` mask."""
    kind, (columns, rows) = text(data, "SegmentationType"), frames[0].file.size
    is_packed = data.BitsAllocated == 1 and not data["PixelData"].is_undefined_length
    stored = np.frombuffer(data.PixelData, np.uint8) if is_packed else stored_values(frames[0].file)
    for frame in frames:
        if is_packed:  # All at once, a hundred segments would take gigabytes.
            byte, bit = divmod(frame.index * rows * columns, 8)
            bits = np.unpackbits(stored[byte : byte + rows * columns // 8 + 2], bitorder="little")
            pixels = bits[bit : bit + rows * columns].reshape(rows, columns).T
        else:
            pixels = stored[frame.index].T
        if kind == "LABELMAP":
            yield from ((frame, key, pixels == key) for key in np.unique(pixels).tolist() if key)
        else:
            key = group(data, frame.index, "SegmentIdentificationSequence").ReferencedSegmentNumber
            yield frame, int(key), pixels >= (data.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 1)


def _code(item: Any) -> tuple[str, str, str]:
    return (
        item.get("CodeValue") or item.get("LongCodeValue"),
        item.get("CodingSchemeDesignator"),
        item.get("CodeMeaning"),
    )


def _segment_color(segment: Any) -> str | None:
    if len(np.ravel(lab := segment.get("RecommendedDisplayCIELabValue"))) != 3:
        return None
    from highdicom.color import CIELabColor

    return hex_color(CIELabColor.from_dicom_value(list(lab)).to_rgb(clip=True))
