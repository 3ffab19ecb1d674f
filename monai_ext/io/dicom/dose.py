"""A dose carried onto a DICOM series, as an RTDOSE."""

from __future__ import annotations

from typing import Any

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import RAS_TO_LPS
from monai_ext.io.dicom.derived import NOTICE, Parent, decimals, item, new_uid
from monai_ext.io.dicom.files import RTDOSE, opened
from monai_ext.io.dicom.registration import is_rigid
from monai_ext.io.warping import Warping

_KEPT = ("DoseUnits", "DoseType", "DoseSummationType", "TissueHeterogeneityCorrection")
_PARTS_OF_A_PLAN = (
    "ReferencedFractionGroupSequence",
    "ReferencedBeamSequence",
    "ReferencedBrachyApplicationSetupSequence",
    "ReferencedControlPointSequence",
)
_NUMBERS_IN_A_PLAN = (
    "ReferencedFractionGroupNumber",
    "ReferencedBeamNumber",
    "ReferencedBrachyApplicationSetupNumber",
    "ReferencedStartControlPointIndex",
    "ReferencedStopControlPointIndex",
)
_PLAN = "1.2.840.10008.5.1.4.1.1.481.5"
_GRID_FRAME_OFFSET_VECTOR = 0x3004000C


def dose_object(dose: Warping, parent: Parent) -> Any:
    """On the transform's grid, which is that of a series, with the units, kind and scaling of the original."""
    scan, grid = dose.scans[0], dose.transform.fixed_grid
    if len(dose.scans) > 1:
        raise InputError(f"{scan.name}: it holds {len(dose.scans)} doses; give the file of one")
    data = parent.new(RTDOSE, "RTDOSE")
    with opened(scan.dicom.file.path, stop_before_pixels=True) as source:
        for keyword in _KEPT:
            if source.get(keyword):
                setattr(data, keyword, source.get(keyword))
            elif keyword != _KEPT[-1]:
                raise InputError(f"{scan.name}: it does not state its {keyword}")
        for keyword in ("ReferencedRTPlanSequence", "ReferencedTreatmentRecordSequence"):
            if references := source.get(keyword):
                setattr(data, keyword, list(map(_stand_in, references)))
        if "ReferencedRTPlanSequence" not in data and data.DoseSummationType == "PLAN":
            data.ReferencedRTPlanSequence = [_stand_in(item())]
    pixels, scaling = _stored(
        dose.array(), scan.dicom.volumes[0][0].slope, scan.dicom.file.dtype, data.DoseType == "ERROR"
    )
    to_lps = RAS_TO_LPS @ grid.affine
    data.update(
        item(
            ImageType=["DERIVED", "SECONDARY", "DOSE"],
            DerivationDescription=NOTICE,
            DoseComment=NOTICE,
            OperatorsName=None,
            SpatialTransformOfDose="RIGID" if is_rigid(dose.transform.simplified()) else "NON_RIGID",
            ReferencedSpatialRegistrationSequence=[],
            ImagePositionPatient=decimals(to_lps[:3, 3]),
            ImageOrientationPatient=decimals((to_lps[:3, :2] / grid.spacing[:2]).T),
            PixelSpacing=decimals(grid.spacing[1::-1]),
            SliceThickness=decimals(grid.spacing[2]),
            GridFrameOffsetVector=decimals(np.arange(grid.shape[2]) * grid.spacing[2]),
            FrameIncrementPointer=_GRID_FRAME_OFFSET_VECTOR,
            NumberOfFrames=grid.shape[2],
            Rows=grid.shape[1],
            Columns=grid.shape[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=8 * pixels.itemsize,
            BitsStored=8 * pixels.itemsize,
            HighBit=8 * pixels.itemsize - 1,
            PixelRepresentation=int(pixels.dtype.kind == "i"),
            DoseGridScaling=decimals(scaling),
        )
    )
    data.add_new("PixelData", "OW", pixels.tobytes("F"))
    return data


def _stored(values: np.ndarray, scaling: float, like: np.dtype, is_signed: bool) -> tuple[np.ndarray, float]:
    """Whole numbers, and their scaling: the original's, unless they would not fit. Only an error can be negative."""
    if not np.isfinite(values).all():
        raise InputError("--fill nan does not fit an RTDOSE")
    dtype = np.dtype(f"<{'i' if is_signed else 'u'}{max(2, like.itemsize)}")
    limits = np.iinfo(dtype)
    needed = max(float(values.max()), -float(values.min()) * is_signed) / limits.max
    scaling = float(decimals(needed if needed > scaling * (1 + 1e-6) else scaling)[0])
    pixels = np.empty(values.shape, dtype, order="F")
    for index in range(values.shape[2]):
        pixels[..., index] = np.round(values[..., index].astype(float) / scaling).clip(limits.min, limits.max)
    return pixels, scaling


def _stand_in(reference: Any) -> Any:
    """DICOM demands a plan. The original's is of the moving study and did not give this dose, so it gets a new UID."""
    result = _numbers(reference)
    result.ReferencedSOPClassUID, result.ReferencedSOPInstanceUID = (
        reference.get("ReferencedSOPClassUID") or _PLAN,
        new_uid(),
    )
    return result


def _numbers(reference: Any) -> Any:
    """Which fractions and beams are meant."""
    parts = {key: list(map(_numbers, reference.get(key))) for key in _PARTS_OF_A_PLAN if key in reference}
    return item(**parts, **{key: reference.get(key) for key in _NUMBERS_IN_A_PLAN if key in reference})
