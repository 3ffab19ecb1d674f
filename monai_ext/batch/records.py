"""What a result was made from, so that a rerun can tell whether it still holds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.batch.task import Task
from monai_ext.errors import InputError
from monai_ext.io.bundles import INFERENCE, WEIGHTS, find_bundle
from monai_ext.io.image_file import ImageFile, is_detached
from monai_ext.io.output_folder import checksum
from monai_ext.options import BundleOptions
from monai_ext.version import __version__


class Records:
    """Makes and compares the notes in each task's folder, for one run of a command on `source`."""

    def __init__(self, source: Path, bundle: BundleOptions) -> None:
        self.source, self.bundle = os.path.abspath(source), bundle
        root = find_bundle(bundle.bundle)
        self.model = digest(
            [__version__, *(checksum(path) for path in (root / INFERENCE, root / WEIGHTS) if path.exists())]
        )
        self._contents: dict[str, str] = {}
        self._folder_stamps: dict[Path, str | None] = {}

    def notes(self, task: Task) -> dict[str, Any]:
        files = {name: _File(os.path.abspath(p), self._stamp(p), self.content(p)) for name, p in task.files.items()}
        settings = ", ".join([f"bundle {self.bundle.bundle}", *self._flags(task)])
        return {"source": self.source, "settings": settings, "recipe": self.recipe(task), "files": files}

    def recipe(self, task: Task) -> str:
        """Changes with the release, the bundle and the options."""
        return digest([self.model, *self._flags(task), *task.files])

    def is_done(self, task: Task) -> bool:
        notes = task.folder.notes()
        if not notes or notes["recipe"] != self.recipe(task):
            return False
        return self._has_same_files(task, notes) and task.is_sound()

    def check_replaceable(self, task: Task) -> None:
        """Refuse a folder that holds another table's pair, or a file of the user's where an output would go."""
        task.check()
        notes = task.folder.notes()
        if notes and notes["source"] != self.source and os.path.exists(notes["source"]):
            scans = (
                _File(*notes["files"][role]).path == os.path.abspath(task.files[role])
                for role in {"fixed", "moving"} & task.files.keys() & notes["files"].keys()
            )
            if not all(scans) and not self._has_same_files(task, notes):
                raise InputError(
                    f"{task.folder.path}: it holds another pair, of the cohort {notes['source']}; "
                    "remove it, or choose another --output_dir"
                )

    def _flags(self, task: Task) -> list[str]:
        return [*changed_options(self.bundle, ("bundle", "device")), *task.flags]

    def _has_same_files(self, task: Task, notes: dict[str, Any]) -> bool:
        """Contents decide, so a cohort can be moved. They are read only if a file has been touched."""
        earlier = {name: _File(*file) for name, file in notes["files"].items()}
        return all(
            name in earlier
            and (
                (earlier[name].stamp and earlier[name].stamp == self._stamp(path))
                or earlier[name].content == self.content(path)
            )
            for name, path in task.files.items()
        )

    def _stamp(self, path: Path) -> str | None:
        """A DICOM folder is listed once, however many tasks read it."""
        if not path.is_dir():
            return _stamp(path)
        if path not in self._folder_stamps:
            self._folder_stamps[path] = _stamp(path)
        return self._folder_stamps[path]

    def content(self, path: Path) -> str:
        """A digest of a file or a DICOM folder, whatever its name."""
        key = self._stamp(path) or str(path)
        if key not in self._contents:
            parts: list[object] = []
            with suppress(OSError, InputError):  # The pair then fails, with the cause.
                parts += [(file.stat().st_size, checksum(file)) for file in _files(path)]
                if path.is_file() and is_detached(path):
                    parts.append(hashlib.sha256(ImageFile.open(path).read().tobytes("A")).hexdigest())
            self._contents[key] = digest(parts)
        return self._contents[key]


class _File(NamedTuple):
    path: str
    stamp: str | None
    content: str


def changed_options(options: Any, unnamed: Collection[str]) -> list[str]:
    """Those of a dataclass that differ from their defaults, in words."""
    given = ((one, getattr(options, one.name)) for one in fields(options) if one.name not in unnamed)
    return [one.name if value is True else f"{one.name} {value}" for one, value in given if value != one.default]


def digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(b"\0".join(os.fsencode(str(part)) for part in parts)).hexdigest()


def _files(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("[!.]*") if file.is_file()) if path.is_dir() else [path]


def _stamp(path: Path) -> str | None:
    """Stays the same only while nothing touches the input; `None` if that cannot be told."""
    with suppress(OSError):
        if path.is_dir() or not is_detached(path):
            stats = ((file.resolve(), file.stat()) for file in _files(path))
            return digest((file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats)
    return None
