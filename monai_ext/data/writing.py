"""Writing results so that nothing half-written is ever visible."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
import torch
from torch import Tensor

from monai_ext.data.grid import RAS_TO_LPS, Grid
from monai_ext.errors import InputError
from monai_ext.fields import map_vectors


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block completes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            yield Path(scratch)
            for file in sorted(Path(scratch).iterdir()):
                file.replace(folder / file.name)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror or error})") from error


def write_image(path: Path, array: np.ndarray, grid: Grid, intent: str = "none") -> None:
    """Write a NIfTI file whose qform and sform agree, so that every reader places it alike."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        raise InputError(f"{path.name}: the name must end in .nii or .nii.gz")
    image = nibabel.Nifti1Image(array, None, dtype=array.dtype)
    image.set_qform(grid.affine, code="scanner")
    image.set_sform(grid.affine, code="scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent(intent)
    nibabel.save(image, path)


def write_displacement(path: Path, field: Tensor, grid: Grid) -> None:
    """Write a `(1, 3, I, J, K)` field in voxels of `grid` as ITK's vector image: LPS millimeters, fixed to moving."""
    to_lps = torch.tensor((RAS_TO_LPS @ grid.affine)[:3, :3], dtype=torch.float32)
    vectors = np.empty((*grid.shape, 1, 3), np.float32, order="F")
    for span, _ in grid.slabs():
        vectors[:, :, span] = map_vectors(to_lps, field[..., span]).permute(2, 3, 4, 0, 1).numpy()
    write_image(path, vectors, grid, intent="vector")
