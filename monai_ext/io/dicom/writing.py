"""Choosing which DICOM object a result becomes, and writing it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.geometry import SpatialTransform
from monai_ext.io.dicom.derived import Parent, save
from monai_ext.io.dicom.dose import dose_object
from monai_ext.io.dicom.files import tolerant
from monai_ext.io.dicom.registration import registration_object
from monai_ext.io.dicom.structure_writing import contour_set, locate_structures, segmentation
from monai_ext.io.label_names import LabelName
from monai_ext.io.place import Place
from monai_ext.io.warping import Warping
from monai_ext.options import check_choice

_LABEL_OBJECTS = {"rtstruct": contour_set, "seg": segmentation}


def save_warping(
    path: Path,
    prepare: Callable[[], Warping],
    fixed: Place | None,
    labels: bool,
    kind: str | None,
    names: Mapping[int, LabelName],
) -> None:
    """Write a dose, or `labels` as this `kind` of object. The choices are checked before `prepare` reads anything."""
    parent = Parent.of(fixed, path)
    if kind is not None:
        check_choice("dicom", kind, tuple(_LABEL_OBJECTS))
    warping = prepare()
    structures, scan = warping.layout.structures, warping.scans[0]
    with _referring_to(parent):
        if labels:
            if any(warping.fills):
                raise InputError("--fill has no meaning for DICOM structures")
            kind = kind or ("rtstruct" if structures and structures.pixels is None else "seg")
            data = _LABEL_OBJECTS[kind](warping, locate_structures(warping, names), parent)
        elif scan.dicom and scan.dicom.is_dose:
            data = dose_object(warping, parent)
        else:
            raise InputError(
                f"{scan.name}: only an RTDOSE and labels are written as DICOM; choose NIfTI, NRRD or MetaImage"
            )
    save(data, path)


def save_registration(path: Path, transform: SpatialTransform, fixed: Place, moving: Place) -> None:
    parent = Parent.of(fixed, path)
    if transform.vectors is not None and not transform.fixed_grid.overlaps(fixed.grid):
        raise InputError(f"{fixed.name}: it lies outside the field; is it the fixed scan?")
    with _referring_to(parent):
        data = registration_object(transform.on(fixed.grid), parent, moving)
    save(data, path)


@contextmanager
def _referring_to(parent: Parent) -> Iterator[None]:
    """highdicom objects to a header that lacks what a new object has to copy."""
    try:
        with tolerant():
            yield
    except InputError:
        raise
    except (ValueError, AttributeError, KeyError) as error:
        raise InputError(f"{parent.series.file.path}: no DICOM object can be made for this series ({error})") from error
