"""Writing results so that nothing half-written is ever visible."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monai_ext.data.grid import Grid
from monai_ext.data.nifti import write_nifti
from monai_ext.errors import InputError

_SCRATCH = ".partial-"


@contextmanager
def staged(folder: Path, result: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block completes.

    `result` names all the files that such a result can have. Those of an earlier one are removed first. The last name
    is the first to go and the last to arrive, so a result that has that file is whole.
    """
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
            yield Path(scratch)
            for name in reversed(result):
                (folder / name).unlink(missing_ok=True)
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name in result[-1:]):
                file.replace(folder / file.name)
        is_new = False
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror or error})") from error
    finally:
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def remove_leftovers(folder: Path) -> None:
    """Delete the scratch folders that a killed process left in a folder that nobody else is writing to."""
    for scratch in folder.glob(_SCRATCH + "*"):
        shutil.rmtree(scratch, ignore_errors=True)


def check_not_input(output: str | Path, *inputs: str | Path | None) -> None:
    """Refuse to write over a file that is being read."""
    for path in filter(None, inputs):
        if Path(output).exists() and Path(path).exists() and Path(output).samefile(path):
            raise InputError(f"{path}: this input would be overwritten; choose another output")


def write_image(path: Path, array: np.ndarray, grid: Grid) -> None:
    """Write a 3D NIfTI file in the array's type."""
    write_nifti(path, (array[..., span] for span, _ in grid.slabs()), array.dtype, grid)
