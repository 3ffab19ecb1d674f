"""Labels carried onto the slices of a DICOM series, as an RTSTRUCT or a SEG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS, Grid, SpatialTransform
from monai_ext.geometry.outlines import bounding_box, trace_outlines
from monai_ext.geometry.sections import subdivision
from monai_ext.geometry.slices import Slices
from monai_ext.io.dicom.derived import (
    NOTICE,
    PRODUCT,
    Parent,
    decimals,
    decoded_header,
    identity,
    image_reference,
    item,
    short_text,
)
from monai_ext.io.dicom.files import RTSTRUCT
from monai_ext.io.dicom.structure_set import Structure, unnamed
from monai_ext.io.label_names import LabelName, color_parts
from monai_ext.io.segments import label_sizes, list_segments
from monai_ext.io.warping import Warping
from monai_ext.terminal import notify
from monai_ext.version import __version__

_STUDY = "1.2.840.10008.3.1.2.3.1"
_TISSUE = "85756007", "SCT", "Tissue"
Located = dict[tuple[int, int], Structure]
"""Structures by their layer and their value in it."""


def locate_structures(labels: Warping, names: Mapping[int, LabelName]) -> Located:
    """Those that the labels describe, and one for each further value. `names` go by id, and replace any others."""
    known = {one.number: one for one in labels.layout.structures.structures} if labels.layout.structures else {}
    found = {
        (one.layer, one.value): one.label
        for one in list_segments(labels.layout.segments, len(labels.scans), labels.scans[0].name)
    }
    if len(labels.scans) > 1 and not found:
        raise InputError(f"{labels.scans[0].name}: it has {len(labels.scans)} volumes, and DICOM structures have one")
    for layer, scan in enumerate([] if known else labels.scans):
        for value in map(int, label_sizes(scan)):
            found.setdefault((layer, value), LabelName(unnamed(value)))
    located: Located = {}
    highest = max([0, *(value for _, value in found)])
    for (layer, value), label in found.items():
        is_free = 0 < value < 2**31 and all(one.number != value for one in located.values())
        key = value if is_free else (highest := highest % 2**30 + 1)
        given = names.get(key, label)
        located[layer, value] = replace(
            known.get(value, Structure(key, label)), label=LabelName(given.name, given.color or label.color)
        )
    return located


def contour_set(labels: Warping, located: Located, parent: Parent) -> Any:
    """An RTSTRUCT. Coarse pixels are subdivided, so that its outlines are as fine as on a CT."""
    slices, file = parent.series.slices, parent.series.file
    contours = defaultdict(list)
    for one, index, plane, mask in _cuts(labels, located, slices, subdivision(slices.axes)):
        for outline in trace_outlines(mask):
            points = apply_affine(RAS_TO_LPS @ plane.affine, np.pad(outline, ((0, 0), (0, 1))))
            image = image_reference(parent.frames[index])
            contours[one].append(_contour("CLOSED_PLANAR", points, ContourImageSequence=[image]))
    for one in located.values():
        contours[one] += _marks(one, labels.transform)
    _check_arrived(labels, located, {one for one in contours if contours[one]})

    data = parent.new(RTSTRUCT, "RTSTRUCT")
    data.StructureSetLabel, data.StructureSetDescription = "RESEARCH", NOTICE
    data.StructureSetDate, data.StructureSetTime = data.InstanceCreationDate, data.InstanceCreationTime
    data.OperatorsName, data.ApprovalStatus = None, "UNAPPROVED"
    series = item(SeriesInstanceUID=file.series, ContourImageSequence=list(map(image_reference, parent.frames)))
    study = item(ReferencedSOPClassUID=_STUDY, ReferencedSOPInstanceUID=file.study, RTReferencedSeriesSequence=[series])
    data.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=file.frame_of_reference, RTReferencedStudySequence=[study])
    ]
    data.StructureSetROISequence, data.ROIContourSequence, data.RTROIObservationsSequence = [], [], []
    for one in located.values():
        data.StructureSetROISequence.append(
            item(
                ROINumber=one.number,
                ReferencedFrameOfReferenceUID=file.frame_of_reference,
                ROIName=short_text(one.label.name),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        drawn = {"ROIDisplayColor": one.label.color and color_parts(one.label.color), "ContourSequence": contours[one]}
        data.ROIContourSequence.append(
            item(ReferencedROINumber=one.number, **{key: value for key, value in drawn.items() if value})
        )
        data.RTROIObservationsSequence.append(
            item(
                ObservationNumber=one.number,
                ReferencedROINumber=one.number,
                RTROIInterpretedType=one.meaning.get("RTROIInterpretedType"),
                ROIInterpreter=None,
            )
        )
    return data


def segmentation(labels: Warping, located: Located, parent: Parent) -> Any:
    """A binary SEG with the series' own pixels."""
    from highdicom.seg import Segmentation

    if parent.series.is_dose:
        raise InputError(f"{parent.series.file.path}: a SEG has to refer to a scan, and this is a dose")
    slices = parent.series.slices
    numbers = {one: count for count, one in enumerate(located.values(), 1)}
    is_flat, arrived = len(labels.scans) == 1, set()
    # Memory is used only where a segment is.
    masks = np.zeros(
        (1 if is_flat else len(numbers), len(parent.frames), *slices.size[::-1]), np.min_scalar_type(len(numbers))
    )
    for one, index, plane, mask in _cuts(labels, located, slices, 1):
        i, j = plane.index_map(slices.plane(index))[:2, 3].round().astype(int)
        box = masks[0 if is_flat else numbers[one] - 1, index].T[i : i + mask.shape[0], j : j + mask.shape[1]]
        box[mask] = numbers[one] if is_flat else 1
        arrived.add(one)
    _check_arrived(labels, located, arrived)
    sources, placement = _sources(parent)
    data = Segmentation(
        sources,
        masks[0] if is_flat else np.moveaxis(masks, 0, -1),
        "BINARY",
        [_description(one, count) for one, count in numbers.items()],
        content_label="RESEARCH",
        content_description=NOTICE,
        specific_character_set="ISO_IR 192",
        **placement,
        **identity(),
    )
    measures = data.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    if not slices.is_even and "SpacingBetweenSlices" in measures:
        del measures.SpacingBetweenSlices
    return data


def _cuts(
    labels: Warping, located: Located, slices: Slices, parts: int
) -> Iterator[tuple[Structure, int, Grid, np.ndarray]]:
    """Each structure on each slice that it reaches: the slice's index, a box of its plane, and the mask in that box.

    Each pixel is cut into `parts` along both its axes.
    """
    source, readers = labels.scans[0].grid, [scan.reader(labels.interpolation, 0) for scan in labels.scans]
    reach = 1 + 3 * np.linalg.norm(slices.axes, axis=0).max() / source.spacing
    boxes = np.array([box for scan in labels.scans if (box := bounding_box(scan.array))]).reshape(-1, 2, 3)
    low, high = boxes[:, 0].min(0, initial=max(source.shape)) - reach, boxes[:, 1].max(0, initial=0) + reach

    def places(plane: Grid) -> Tensor:
        return plane.positions_in(source, field=labels.transform.on(plane).field)

    for index in range(len(slices.origins)):
        positions = places(plane := slices.plane(index))
        voxels = positions[0].movedim(0, -1).numpy()
        if near := bounding_box(((low < voxels) & (voxels < high)).all(-1)):
            plane = plane.box(*near)
            plane = plane.resized((parts * plane.shape[0], parts * plane.shape[1], 1))
            (left, top, _), (right, bottom, _) = near
            positions = places(plane) if parts > 1 else positions[:, :, left:right, top:bottom]
            for layer, read in enumerate(readers):
                values = read(positions.clone())
                for value in np.unique(values[values != 0]).tolist():
                    start, stop = bounding_box(mask := values == value) or ((), ())
                    yield (
                        located[layer, int(value)],
                        index,
                        plane.box(start, stop),
                        mask[*map(slice, start, stop)][..., 0],
                    )


def _contour(kind: str, points: np.ndarray, **more: Any) -> Any:
    """As bytes, since pydicom would make an object of each of a million numbers."""
    from pydicom.dataelem import RawDataElement
    from pydicom.tag import Tag

    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points), **more)
    stored = "\\".join(decimals(points.round(4))).encode()
    stored, tag = stored + b" " * (len(stored) % 2), Tag("ContourData")
    contour[tag] = RawDataElement(tag, "DS", len(stored), stored, 0, True, True)
    contour.set_original_encoding(True, True, "iso8859")
    return contour


def _marks(structure: Structure, transform: SpatialTransform) -> list[Any]:
    carried = (transform.unmap_points(mark) for mark in structure.marks)
    return [
        _contour("POINT" if len(points) == 1 else "OPEN_NONPLANAR", points)
        for points in carried
        if transform.covers(points).all()
    ]


def _check_arrived(labels: Warping, located: Located, arrived: set[Structure]) -> None:
    name, is_read = labels.scans[0].name, labels.layout.structures is not None
    if not arrived:
        raise InputError(f"{name}: none of its labels reaches the reference; is the direction right?")
    if lost := [
        one.label.name for one in located.values() if one not in arrived and (one.body or one.marks or not is_read)
    ]:
        notify(f"{name}: nothing of these is left on the reference: {', '.join(lost)}")


def _sources(parent: Parent) -> tuple[list[Any], dict[str, Any]]:
    """The headers that a SEG refers to, and highdicom's arguments for where its frames lie."""
    from highdicom import PixelMeasuresSequence, PlaneOrientationSequence, PlanePositionSequence

    slices, frames = parent.series.slices, parent.frames
    spacing, step = np.linalg.norm(slices.axes, axis=0), float(np.diff(slices.heights).mean())
    files = dict.fromkeys(frame.file for frame in frames)
    sources = [decoded_header(file.path) for file in files]
    if frames[0].file.is_classic:
        for source in sources:
            source.SliceThickness = source.get("SliceThickness") or decimals(step)[0]
            source.SpacingBetweenSlices = decimals(step)[0]
        return sources, {}
    to_lps = RAS_TO_LPS[:3, :3]
    return sources[:1], {
        "further_source_images": sources[1:] or None,
        "pixel_measures": PixelMeasuresSequence(spacing[::-1].tolist(), step, step),
        "plane_orientation": PlaneOrientationSequence("PATIENT", (to_lps @ slices.axes / spacing).T.ravel().tolist()),
        "plane_positions": [PlanePositionSequence("PATIENT", (to_lps @ origin).tolist()) for origin in slices.origins],
    }


def _description(structure: Structure, count: int) -> Any:
    from highdicom import AlgorithmIdentificationSequence
    from highdicom.color import CIELabColor
    from highdicom.seg import SegmentDescription
    from pydicom.sr.coding import Code

    given = (structure.meaning.get(f"SegmentedProperty{part}CodeSequence", _TISSUE) for part in ("Category", "Type"))
    category, kind = (Code(*(code if all(code) else _TISSUE)) for code in given)
    color = structure.label.color
    return SegmentDescription(
        count,
        short_text(structure.label.name),
        category,
        kind,
        algorithm_type="AUTOMATIC",
        algorithm_identification=AlgorithmIdentificationSequence(
            PRODUCT, Code("123111", "DCM", "Deformable Models"), __version__
        ),
        display_color=CIELabColor.from_rgb(*color_parts(color)) if color else None,
    )
