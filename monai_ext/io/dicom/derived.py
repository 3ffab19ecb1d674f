"""What every DICOM object that the product writes has in common."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.dicom.files import REGISTRATIONS, RTDOSE, STRUCTURES, class_of, opened, tolerant
from monai_ext.io.dicom.frames import Frame
from monai_ext.io.dicom.series import DicomSeries
from monai_ext.io.place import Place
from monai_ext.io.writing import staged
from monai_ext.version import __version__

PRODUCT = "monai_ext"
NOTICE = "Derived by monai_ext; for research only"
_SERIES_NUMBER = 9001
_TEXTS = ("LO", "LT", "PN", "SH", "ST", "UC", "UT")
_MAY_BE_EMPTY = "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"


@dataclass(frozen=True, eq=False)
class Parent:
    """The series that a new object belongs with, and the `header` of its first file."""

    series: DicomSeries
    header: Any

    @classmethod
    def of(cls, place: Place | None, output: Path) -> Parent:
        if place is None or place.dicom is None:
            raise InputError(f"{output}: a DICOM output needs the series that it belongs to as --reference")
        file = place.dicom.file
        for title, uid in (
            ("study", file.study),
            ("series", file.series),
            ("frame of reference", file.frame_of_reference),
        ):
            if not uid:
                raise InputError(f"{place.name}: it has no {title} UID for a DICOM output to refer to")
        return cls(place.dicom, decoded_header(file.path))

    @property
    def frames(self) -> list[Frame]:
        """One for each slice."""
        return self.series.volumes[(self.series.given_volume or 1) - 1]

    def new(self, sop_class: str, modality: str) -> Any:
        """An object with new UIDs, and this series' patient, study and frame of reference."""
        from highdicom import SOPClass

        data = SOPClass(
            self.series.file.study,
            sop_class_uid=sop_class,
            modality=modality,
            transfer_syntax_uid="1.2.840.10008.1.2",  # With explicit VRs, a contour is limited to 64 kB.
            **identity(),
        )
        data.copy_patient_and_study_information(self.header)
        data.FrameOfReferenceUID = self.series.file.frame_of_reference
        data.PositionReferenceIndicator = self.header.get("PositionReferenceIndicator", "")
        return data


def decoded_header(path: Path) -> Any:
    """With its text in Unicode, and with the fields that may be empty but not absent."""
    with opened(path, stop_before_pixels=True) as header:
        header.remove_private_tags()
        header.decode()
        for keyword in _MAY_BE_EMPTY.split():
            header.setdefault(keyword, None)
    return header


def identity() -> dict[str, Any]:
    """highdicom's arguments for a new object in a new series, marked as derived and for research."""
    return {
        "series_instance_uid": new_uid(),
        "sop_instance_uid": new_uid(),
        "series_number": _SERIES_NUMBER,
        "instance_number": 1,
        "series_description": NOTICE,
        "content_qualification": "RESEARCH",
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
        "device_serial_number": "0",
    }


def new_uid() -> str:
    """From a random UUID, which needs no registered root."""
    from pydicom.uid import generate_uid

    return str(generate_uid(None))


def item(**values: Any) -> Any:
    """An item of a sequence."""
    from pydicom import Dataset

    data = Dataset()
    for keyword, value in values.items():
        setattr(data, keyword, value)
    return data


def image_reference(frame: Frame, whole_file: bool = False) -> Any:
    reference = item(ReferencedSOPClassUID=frame.file.sop_class, ReferencedSOPInstanceUID=frame.file.uid)
    if frame.file.count > 1 and not whole_file:
        reference.ReferencedFrameNumber = frame.index + 1
    return reference


def file_references(series: DicomSeries) -> list[Any]:
    frames = {frame.file: frame for volume in series.volumes for frame in volume}
    return [image_reference(frame, whole_file=True) for frame in frames.values()]


def decimals(values: Any) -> list[str]:
    """As decimal strings, which have at most 16 characters."""
    return [f"{value + 0.0:.9g}" for value in np.ravel(values).tolist()]


def short_text(text: str) -> str:
    """As DICOM's long string holds it: one line of at most 64 bytes, without a backslash."""
    line = "".join(letter if letter.isprintable() else " " for letter in text.replace("\\", "/"))
    return line.encode()[:64].decode(errors="ignore")


def _is_ascii(data: Any) -> bool:
    elements = (data[one.tag] for one in data.elements() if one.VR in (*_TEXTS, "SQ", None))
    return all(all(map(_is_ascii, one)) if one.VR == "SQ" else str(one.value).isascii() for one in elements)


def save(data: Any, path: Path) -> None:
    """Write it whole or not at all, and never over a scan."""
    if class_of(path) not in ("", RTDOSE, *STRUCTURES, *REGISTRATIONS):
        raise InputError(f"{path}: this DICOM image would be overwritten; choose another output")
    if "SpecificCharacterSet" in data:
        del data.SpecificCharacterSet
    with staged(path) as scratch, tolerant():
        if not _is_ascii(data):
            data.SpecificCharacterSet = "ISO_IR 192"
        data.save_as(scratch, enforce_file_format=True)
