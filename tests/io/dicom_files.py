"""DICOM files made with pydicom alone, and the tools that check what the product writes."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from nibabel.affines import apply_affine
from pydicom import uid

from monai_ext.geometry import RAS_TO_LPS

PATIENT = "Zyxwv^Secret"


def needs(tool):
    return pytest.mark.skipif(shutil.which(tool) is None, reason=f"needs {tool}")


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", timeout=60)
    return done.stdout + done.stderr


def item(**values):
    data = pydicom.Dataset()
    data.update(values)
    return data


def visit(patient=PATIENT, **more):
    """What the files of one examination share."""
    names = {"PatientName": patient, "PatientID": patient, "SpecificCharacterSet": "ISO_IR 100", "StudyID": patient[:5]}
    return names | {"StudyInstanceUID": uid.generate_uid(), "FrameOfReferenceUID": uid.generate_uid()} | more


def save(path, sop_class, pixels=None, **values):
    data = item(
        **{"SOPClassUID": sop_class, "SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
        | values
    )
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        bits = 8 * pixels.itemsize
        data.update({"Rows": pixels.shape[-2], "Columns": pixels.shape[-1], "SamplesPerPixel": 1})
        data.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1})
        data.PhotometricInterpretation, data.PixelRepresentation = "MONOCHROME2", int(pixels.dtype.kind == "i")
        data.add_new("PixelData", "OW", pixels.tobytes())
        if pixels.ndim == 3:
            data.NumberOfFrames = len(pixels)
    path.parent.mkdir(exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def position(grid, k, digits=4):
    return apply_affine(RAS_TO_LPS @ grid.affine, (0, 0, k)).round(digits).tolist()


def orientation(grid):
    return ((RAS_TO_LPS @ grid.affine)[:3, :2] / grid.spacing[:2]).T.ravel().round(7).tolist()


def plane(grid):
    return {"ImageOrientationPatient": orientation(grid), "PixelSpacing": grid.spacing[1::-1].round(6).tolist()}


def write_series(folder, scan, number=1, volumes=1, levels=None, digits=4, **values):
    """Files in random order, each with its own intercept; volume v holds the values plus 100 v.

    `levels` are the slices' places along the grid's third axis.
    """
    common = {"Modality": "CT", "SeriesNumber": number, "SeriesInstanceUID": uid.generate_uid(), "RescaleSlope": 1}
    common, paths = common | visit() | plane(scan.grid) | values, []
    for volume in range(volumes):
        for k, level in enumerate(range(scan.grid.shape[2]) if levels is None else levels):
            own = {"ImagePositionPatient": position(scan.grid, level, digits), "InstanceNumber": len(paths) + 1}
            pixels = (scan.array[..., k].T + 1000 + k + 100 * volume).astype(np.uint16)
            path = folder / uid.generate_uid()[-12:]
            paths.append(save(path, uid.CTImageStorage, pixels, RescaleIntercept=-1000 - k, **own | common))
    return paths


def write_enhanced(path, scan, volumes=1, seed=0, **values):
    """One file with its frames shuffled, and otherwise as `write_series`; the volumes are 2 s apart."""
    order = np.random.default_rng(seed).permutation(list(np.ndindex(volumes, scan.grid.shape[2]))).tolist()
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=position(scan.grid, k))],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1000 - k)],
            FrameContentSequence=[
                item(
                    TemporalPositionIndex=volume + 1,
                    InStackPositionNumber=k + 1,
                    FrameAcquisitionDateTime=f"202001011200{2 * volume:02}",
                )
            ],
        )
        for volume, k in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=orientation(scan.grid))],
        PixelMeasuresSequence=[item(PixelSpacing=plane(scan.grid)["PixelSpacing"], SliceThickness=1)],
    )
    pixels = np.array([scan.array[..., k].T + 1000 + k + 100 * volume for volume, k in order], np.uint16)
    values = (
        {"Modality": "CT", "PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": [shared]}
        | visit()
        | values
    )
    return save(path, uid.EnhancedCTImageStorage, pixels, **values)


def write_dose(path, grid, gray, dtype=np.uint32, scaling=1e-4, offsets=None, **values):
    """`grid` is right-handed."""
    offsets = np.arange(grid.shape[2]) * grid.spacing[2] if offsets is None else offsets
    plan = item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=uid.generate_uid())
    own = {"Modality": "RTDOSE", "DoseUnits": "GY", "DoseType": "PHYSICAL", "DoseSummationType": "PLAN"}
    own |= {"ImagePositionPatient": position(grid, 0), "GridFrameOffsetVector": np.round(offsets, 5).tolist()}
    own |= {"DoseGridScaling": scaling, "ReferencedRTPlanSequence": [plan], "FrameIncrementPointer": 0x3004000C}
    return save(path, uid.RTDoseStorage, np.round(gray.T / scaling).astype(dtype), **own | plane(grid) | values)


def circle(grid, level, center, radius):
    """A contour in LPS millimeters, around a place in the grid's pixels; `radius` is in millimeters."""
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    voxels = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * radius / grid.spacing
    return apply_affine(RAS_TO_LPS @ grid.affine, voxels + np.array([*center, level]))


def write_contours(path, structures, **values):
    """`structures` go from names to lists of `(N, 3)` contours. Each one's color is (its number, 20, 30)."""
    rois, drawn, kinds = [], [], []
    for number, (name, contours) in enumerate(structures.items(), 1):
        rois.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=values["FrameOfReferenceUID"]))
        sequence = [
            item(
                ContourGeometricType="POINT" if len(one) == 1 else "CLOSED_PLANAR",
                NumberOfContourPoints=len(one),
                ContourData=np.round(one, 3).ravel().tolist(),
            )
            for one in contours
        ]
        drawn.append(item(ReferencedROINumber=number, ROIDisplayColor=[number, 20, 30], ContourSequence=sequence))
        kinds.append(item(ReferencedROINumber=number, RTROIInterpretedType="ORGAN"))
    own = {"StructureSetROISequence": rois, "ROIContourSequence": drawn[::-1], "RTROIObservationsSequence": kinds}
    return save(path, uid.RTStructureSetStorage, Modality="RTSTRUCT", **own | values)
