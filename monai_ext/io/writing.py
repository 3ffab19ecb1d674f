"""Writing one file so that it is never seen half-written."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monai_ext.errors import InputError

SCRATCH_PREFIX = ".partial-"


@contextmanager
def staged(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`, which it replaces only if the block completes."""
    path = Path(path)
    with writing_into(path.parent), tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)


@contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """Make a folder, name it if writing fails, and take away whatever part of it is new and stays empty."""
    new = [part for part in (folder, *folder.parents) if not part.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror or error})") from error
    finally:
        with suppress(OSError):
            for part in new:
                part.rmdir()


def check_not_input(output: str | Path, *inputs: str | Path | None) -> None:
    """Refuse to write over a file that is being read."""
    for path in filter(None, inputs):
        if Path(output).exists() and Path(path).exists() and Path(output).samefile(path):
            raise InputError(f"{path}: this input would be overwritten; choose another output")
