"""Keeping two commands out of one folder, while the processes of one command share it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from monai_ext.errors import InputError

_GUARD = "guard"


@contextmanager
def locked(folder: Path, holder: str, team: str = "solo", member: int = 0) -> Iterator[None]:
    """Keep lock files in `folder` for the block, or refuse with the name `holder`. The system frees a killed one's.

    Processes of one `team` get in together, each as another `member`.
    """
    own = FileLock(folder / f"{team}-{member}.lock", timeout=0)
    with taking_turns(folder):
        try:
            for path in folder.glob("*.lock"):
                if path.stem.rpartition("-")[0] != team:
                    with FileLock(path, timeout=0):
                        pass
                    path.unlink(missing_ok=True)
            own.acquire()
        except Timeout:
            raise InputError(f"{holder}: another process is writing into it") from None
    try:
        yield
    finally:
        with taking_turns(folder):
            own.release()
            Path(own.lock_file).unlink(missing_ok=True)
            is_unused = [path.name for path in folder.iterdir()] == [_GUARD]
        if is_unused:
            with suppress(OSError):
                (folder / _GUARD).unlink(missing_ok=True)
                folder.rmdir()


def taking_turns(folder: Path) -> FileLock:
    """A context that waits until no other process is in it."""
    return FileLock(folder / _GUARD)
