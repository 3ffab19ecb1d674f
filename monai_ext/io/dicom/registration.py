"""DICOM's registration objects. A spatial one leads from moving to fixed, and a deformable one from fixed to moving."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec

from monai_ext.errors import InputError
from monai_ext.fields import map_vectors
from monai_ext.geometry import RAS_TO_LPS, Grid, SpatialTransform
from monai_ext.geometry.grid import checked_grid
from monai_ext.io.decoding import check_size
from monai_ext.io.dicom.derived import NOTICE, Parent, decimals, file_references, item
from monai_ext.io.dicom.files import (
    DEFORMABLE_REGISTRATION,
    REGISTRATIONS,
    SPATIAL_REGISTRATION,
    find_object,
    numbers,
    opened,
    sop_class,
    text,
)
from monai_ext.io.field_files import in_voxels
from monai_ext.io.place import Place

_MATRIX = "FrameOfReferenceTransformationMatrix"
_MOST_BYTES = 2**32 - 2


def is_rigid(transform: SpatialTransform) -> bool:
    linear = transform.matrix[:3, :3]
    return (
        transform.vectors is None and np.allclose(linear.T @ linear, np.eye(3), atol=1e-5) and np.linalg.det(linear) > 0
    )


def find_registration(source: Any) -> Path | None:
    """`None` unless `source` is such a file, or a folder with one."""
    return find_object(source, REGISTRATIONS)


def read_registration(path: Path, grid: Grid | None) -> SpatialTransform:
    """Fixed to moving. A field keeps its own grid, and an affine transform gets `grid`."""
    with opened(path) as data:
        fixed, moving = _sides(path, data)
        if sop_class(data) == SPATIAL_REGISTRATION:
            matrix = np.linalg.inv(_matrices(path, moving)) @ (_matrices(path, fixed) if fixed else np.eye(4))
            return SpatialTransform(None, grid, RAS_TO_LPS @ matrix @ RAS_TO_LPS)
        before, after = (
            _product(path, moving.get(f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post")
        )
        matrix = RAS_TO_LPS @ after @ before @ RAS_TO_LPS
        if not moving.get("DeformableRegistrationGridSequence"):
            return SpatialTransform(None, grid, matrix)
        vectors, grid = _vectors(path, moving.DeformableRegistrationGridSequence[0], data.original_encoding[1])
    # The vector at x is added between the two matrices: x goes to after(before(x) + vector(x)).
    field = in_voxels(vectors, np.linalg.inv(after) @ RAS_TO_LPS @ grid.affine, grid, path)
    return SpatialTransform(field.add_(SpatialTransform(None, grid, matrix).field), grid, matrix)


def frames_of_reference(source: Any) -> tuple[str, str]:
    """The UIDs of the fixed and the moving space; empty unless `source` is a DICOM registration."""
    if (path := find_registration(source)) is None:
        return "", ""
    with opened(path) as data:
        return text(data, "FrameOfReferenceUID"), _frame(_sides(path, data)[1])


def check_spaces(source: Any, fixed: Place | None, moving: Place | None) -> None:
    """Refuse a DICOM registration that is between other scans, or the other way round."""
    for role, place, frame in zip(("fixed", "moving"), (fixed, moving), frames_of_reference(source), strict=True):
        if place and place.is_apart_from(frame):
            raise InputError(
                f"{source}: its {role} frame of reference is not that of {place.name}; is the direction right?"
            )


def _frame(side: Any) -> str:
    return text(side, "SourceFrameOfReferenceUID") or text(side, "FrameOfReferenceUID")


def _sides(path: Path, data: Any) -> tuple[Any, Any]:
    """The item of the fixed scan, if it has one, and that of the moving scan."""
    is_spatial, own = sop_class(data) == SPATIAL_REGISTRATION, text(data, "FrameOfReferenceUID")

    def moves(side: Any) -> bool:
        if is_spatial:
            return not np.allclose(_matrices(path, side), np.eye(4), atol=1e-6)
        return bool(side.get("DeformableRegistrationGridSequence"))

    sides = list(data.RegistrationSequence if is_spatial else data.DeformableRegistrationSequence)
    *others, moving = sorted(
        sides, key=lambda side: (moves(side) and not is_spatial, _frame(side) not in (own, ""), moves(side))
    )
    if len(others) > 1 or any(_frame(side) not in (own, "") or (moves(side) and not is_spatial) for side in others):
        raise InputError(f"{path}: it registers several scans, and only a registration of one pair is read")
    return (others[0] if others else None), moving


def _matrices(path: Path, side: Any) -> np.ndarray:
    return _product(path, side.MatrixRegistrationSequence[0].MatrixSequence)


def _product(path: Path, items: Any) -> np.ndarray:
    """4x4 in LPS millimeters. The first item acts first."""
    total = np.eye(4)
    for one in items or ():
        total = numbers(one, _MATRIX).reshape(4, 4) @ total
    if np.linalg.matrix_rank(total[:3, :3]) < 3 or not np.allclose(total[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{path}: its matrix is singular or not affine")
    return total


def _vectors(path: Path, stored: Any, is_little_endian: bool) -> tuple[np.ndarray, Grid]:
    """`(I, J, K, 3)` in LPS millimeters, and their grid. One that is undefined moves nothing, as beyond the grid."""
    shape, directions = tuple(stored.GridDimensions), numbers(stored, "ImageOrientationPatient").reshape(2, 3)
    check_size(shape, path)
    axes = np.column_stack([*directions, np.cross(*directions)]) * list(stored.GridResolution)
    grid = checked_grid(shape, RAS_TO_LPS @ from_matvec(axes, numbers(stored, "ImagePositionPatient")), str(path))
    vectors = np.frombuffer(stored.VectorGridData, "<f4" if is_little_endian else ">f4")
    if vectors.size != 3 * math.prod(shape):
        raise EOFError("it is truncated")
    return np.where(np.isnan(vectors), 0, vectors).reshape(*shape[::-1], 3).transpose(2, 1, 0, 3), grid


def registration_object(transform: SpatialTransform, parent: Parent, moving: Place) -> Any:
    """A spatial registration if the transform is affine, and otherwise a deformable one on its own grid."""
    if moving.dicom is None or not moving.frame_of_reference:
        raise InputError(f"{moving.name}: it has no DICOM frame of reference for a registration to refer to")
    transform, fixed = transform.simplified(), parent.series
    data = parent.new(SPATIAL_REGISTRATION if transform.vectors is None else DEFORMABLE_REGISTRATION, "REG")
    data.ContentLabel, data.ContentDescription, data.ContentCreatorName, data.Laterality = (
        "RESEARCH",
        NOTICE,
        None,
        None,
    )
    # The moving images are named only within the fixed study; otherwise their study would have to be named too.
    is_named = moving.dicom.file.study == fixed.file.study
    named = {one.file.series: one for one in ([fixed, moving.dicom] if is_named else [fixed])}
    data.ReferencedSeriesSequence = [
        item(SeriesInstanceUID=uid, ReferencedInstanceSequence=file_references(one)) for uid, one in named.items()
    ]
    images = {"ReferencedImageSequence": file_references(moving.dicom)} if is_named else {}
    if transform.vectors is None:
        kind = "RIGID" if is_rigid(transform) else "AFFINE"
        data.RegistrationSequence = [
            _matrix_item(
                np.eye(4),
                "RIGID",
                FrameOfReferenceUID=fixed.file.frame_of_reference,
                ReferencedImageSequence=file_references(fixed),
            ),
            _matrix_item(
                np.linalg.inv(transform.affine), kind, FrameOfReferenceUID=moving.frame_of_reference, **images
            ),
        ]
    else:
        common: dict[str, Any] = {"RegistrationTypeCodeSequence": []}
        data.DeformableRegistrationSequence = [
            item(
                SourceFrameOfReferenceUID=moving.frame_of_reference,
                DeformableRegistrationGridSequence=[_grid_item(transform)],
                **images,
                **common,
            ),
            item(
                SourceFrameOfReferenceUID=fixed.file.frame_of_reference,
                ReferencedImageSequence=file_references(fixed),
                **common,
            ),
        ]
    return data


def _matrix_item(matrix: np.ndarray, kind: str, **side: Any) -> Any:
    one = item(**{_MATRIX: decimals(matrix.round(12)), f"{_MATRIX}Type": kind})
    return item(MatrixRegistrationSequence=[item(MatrixSequence=[one], RegistrationTypeCodeSequence=[])], **side)


def _grid_item(transform: SpatialTransform) -> Any:
    """The whole transform as vectors in LPS millimeters. The grid is a series', and so right-handed."""
    grid = transform.fixed_grid
    if 12 * math.prod(grid.shape) > _MOST_BYTES:
        raise InputError(f"a field of {grid.shape} voxels is beyond the 4 GB that DICOM can hold")
    to_lps = RAS_TO_LPS @ grid.affine
    vectors = map_vectors(torch.tensor(to_lps, dtype=torch.float32), transform.field)[0].permute(3, 2, 1, 0)
    return item(
        ImagePositionPatient=decimals(apply_affine(to_lps, (0, 0, 0))),
        ImageOrientationPatient=decimals((to_lps[:3, :2] / grid.spacing[:2]).T),
        GridDimensions=list(grid.shape),
        GridResolution=grid.spacing.tolist(),
        VectorGridData=vectors.numpy().astype("<f4", copy=False).tobytes(),
    )
