"""ITK's images. Files are read through SimpleITK, which starts in a tenth of the time that `itk` takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec

from monai_ext.geometry import RAS_TO_LPS, Grid

_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}


def read_header(path: Path, image_io: str = "") -> sitk.ImageFileReader:
    """A reader that knows the file's header, and has not yet read its voxels."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io or _READERS.get(path.suffix.lower(), ""))  # ITK itself knows only lower case.
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def placement(image: Any) -> np.ndarray:
    """The matrix from the first three indices of a SimpleITK image or reader to RAS millimeters."""
    count = image.GetDimension()
    if count < 3:
        return np.eye(4)
    axes = np.reshape(image.GetDirection(), (count, count)) * image.GetSpacing()
    return np.asarray(RAS_TO_LPS @ from_matvec(axes[:3, :3], np.array(image.GetOrigin()[:3])))


def voxels(image: sitk.Image) -> np.ndarray:
    """`(I, J, K, ...)` in the stored type, with a last axis for the components if there are several."""
    array = sitk.GetArrayFromImage(image).T
    return array if array.ndim == image.GetDimension() else np.moveaxis(array, 0, -1)


def from_itk(image: Any) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and the placement of an image of SimpleITK or of `itk`."""
    if isinstance(image, sitk.Image):
        return voxels(image), placement(image)
    import itk

    array = itk.array_from_image(image).T
    axes = itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing())
    first_voxel = np.array(image.GetOrigin()) + axes @ np.array(image.GetBufferedRegion().GetIndex())
    array = array if array.ndim == len(axes) else np.moveaxis(array, 0, -1)
    return array, RAS_TO_LPS @ from_matvec(axes[:3, :3], first_voxel[:3]) if len(axes) > 2 else np.eye(4)


def geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """A grid's origin, spacing and direction, as SimpleITK takes them."""
    to_lps = RAS_TO_LPS @ grid.affine
    return to_lps[:3, 3].tolist(), grid.spacing.tolist(), (to_lps[:3, :3] / grid.spacing).ravel().tolist()


@contextmanager
def without_warnings() -> Iterator[None]:
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)
