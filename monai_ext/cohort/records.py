"""What a result was made from, so that a rerun can tell whether it still holds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.errors import InputError
from monai_ext.io.bundles import INFERENCE, WEIGHTS, find_bundle
from monai_ext.io.image_file import ImageFile, is_detached
from monai_ext.io.json_files import read_json
from monai_ext.io.output_folder import checksum
from monai_ext.job import METRICS, RegistrationJob
from monai_ext.options import FILES, BundleOptions
from monai_ext.version import __version__


class Records:
    """Makes and compares the notes in each pair's folder, for one run of a cohort from `source`."""

    def __init__(self, source: Path, bundle: BundleOptions) -> None:
        self.source, self.bundle = os.path.abspath(source), bundle
        root = find_bundle(bundle.bundle)
        self.model = digest(
            [__version__, *(checksum(path) for path in (root / INFERENCE, root / WEIGHTS) if path.exists())]
        )
        self._contents: dict[str, str] = {}

    def notes(self, job: RegistrationJob) -> dict[str, Any]:
        files = {name: _File(os.path.abspath(p), _stamp(p), self._content(p)) for name, p in job.files().items()}
        return {"source": self.source, "settings": self.settings(job), "recipe": self.recipe(job), "files": files}

    def settings(self, job: RegistrationJob) -> str:
        """The options that differ from their defaults."""
        return ", ".join([f"bundle {self.bundle.bundle}", *self._flags(job)])

    def recipe(self, job: RegistrationJob) -> str:
        """Changes with the release, the bundle and the options."""
        return digest([self.model, *self._flags(job), *job.files()])

    def is_done(self, job: RegistrationJob) -> bool:
        notes = job.folder().notes()
        if not notes or notes["recipe"] != self.recipe(job):
            return False
        return self._has_same_files(job, notes) and stored_metrics(job) is not None

    def check_replaceable(self, job: RegistrationJob) -> None:
        """Refuse a folder that holds another table's pair, or a file of the user's where an output would go."""
        job.folder().check(job.outputs())
        notes = job.folder().notes()
        if notes and notes["source"] != self.source and os.path.exists(notes["source"]):
            scans = (
                _File(*notes["files"][role]).path == os.path.abspath(getattr(job, role)) for role in ("fixed", "moving")
            )
            if not all(scans) and not self._has_same_files(job, notes):
                raise InputError(
                    f"{job.output_dir}: it holds another pair, of the cohort {notes['source']}; "
                    "remove it, or choose another --output_dir"
                )

    def _flags(self, job: RegistrationJob) -> list[str]:
        unnamed = (*FILES, "output_dir", "dataset_dir", "bundle", "device")
        given = [(one, getattr(options, one.name)) for options in (self.bundle, job) for one in fields(options)]
        return [
            one.name if value is True else f"{one.name} {value}"
            for one, value in given
            if value != one.default and one.name not in unnamed
        ]

    def _has_same_files(self, job: RegistrationJob, notes: dict[str, Any]) -> bool:
        """Contents decide, so a cohort can be moved. They are read only if a file has been touched."""
        earlier = {name: _File(*file) for name, file in notes["files"].items()}
        return all(
            name in earlier
            and (
                (earlier[name].stamp and earlier[name].stamp == _stamp(path))
                or earlier[name].content == self._content(path)
            )
            for name, path in job.files().items()
        )

    def _content(self, path: Path) -> str:
        key = _stamp(path) or str(path)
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


def stored_metrics(job: RegistrationJob) -> dict[str, Any] | None:
    """Those of the result in a pair's folder, if there is one."""
    with suppress(InputError):
        metrics = read_json(Path(job.output_dir, METRICS))
        if isinstance(metrics, dict) and {"verdict", "doubts", "similarity"} <= metrics.keys():
            return metrics
    return None
