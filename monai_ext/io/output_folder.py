"""The one way in which results get into a folder. Nothing but the product's own files is ever replaced."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isal import isal_zlib

from monai_ext.errors import InputError
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.locks import locked, taking_turns
from monai_ext.io.signatures import has_signature
from monai_ext.io.writing import writing_into

BOOKS = ".monai_ext"
"""The hidden folder with the locks, the list of the product's files, and any result that is not yet whole."""
_FORMAT = 1


class OutputFolder:
    """A folder that holds one result of a `kind`, beside any files of the user's.

    Args:
        path: the folder, which need not exist.
        kind: results of different kinds can share a folder.
        names: every file that such a result can have. The last arrives last, so a folder that has it is whole.
        signed: whether such a result is recognized without its list; see `signatures`.
    """

    def __init__(self, path: str | Path, kind: str, names: Sequence[str], signed: bool = True) -> None:
        self.path, self.names, self.signed = Path(path), names, signed
        self.books = self.path / BOOKS
        self._list, self._next_list, self._new, self._old = (
            self.books / f"{kind}.{part}" for part in ("json", "next.json", "new", "old")
        )

    def notes(self) -> dict[str, Any] | None:
        """What `replacing` was told about the result that is here, if none of its files has gone."""
        listed = _read_list(self._list)
        files = [self.path / name for name in listed.get("files", ())]
        is_whole = files and not self._next_list.exists() and all(p.is_file() and p.stat().st_size for p in files)
        return listed["notes"] if is_whole else None

    def own_files(self) -> list[str]:
        """The files here that the product wrote, and that nobody has changed since."""
        lists = [_read_list(path).get("files", {}) for path in (self._list, self._next_list)]
        if not any(lists):
            return [name for name in self.names if self.signed and has_signature(self.path / name)]
        return [name for files in lists for name, stamp in files.items() if _is_unchanged(self.path / name, stamp)]

    def is_intact(self) -> bool:
        """Whether nobody has changed a file of the result."""
        return _read_list(self._list).get("files", {}).keys() <= set(self.own_files())

    def check(self, writing: Iterable[str]) -> None:
        """Refuse if something of the user's is where one of these files would go."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: the output folder is a file")
        own = self.own_files()
        if foreign := [name for name in writing if os.path.lexists(self.path / name) and name not in own]:
            raise InputError(
                f"{', '.join(str(self.path / name) for name in foreign)}: in the way of the result, and not as "
                "monai_ext wrote it; move it, or choose another --output_dir"
            )

    def check_outside(self, scans: Path) -> None:
        """Refuse to lie within a folder that is searched for scans."""
        if self.path.resolve().is_relative_to(scans.resolve()):
            raise InputError(f"{self.path}: the results would be taken for scans; choose a folder outside {scans}")

    @contextmanager
    def claimed(self, writing: Collection[str], team: str = "solo", member: int = 0) -> Iterator[None]:
        """`check`, then keep other commands out; see `locked`. A new folder that gets no result is taken away."""
        if not self.books.exists():  # A refusal leaves no trace in a folder of the user's.
            self.check(writing)
        with writing_into(self.path), locked(self.books, str(self.path), team, member):
            with taking_turns(self.books):
                self._undo()
                self.check(writing)
            yield

    @contextmanager
    def replacing(self, notes: dict[str, Any] | None = None) -> Iterator[Path]:
        """Yield a scratch folder. If the block completes, its files take the place of the whole earlier result."""
        try:
            self._new.mkdir()
            yield self._new
            files = {p.relative_to(self._new).as_posix(): _stamp(p) for p in self._new.rglob("*") if p.is_file()}
            self.check(files)
            earlier = self.own_files()
            write_json(self._next_list, {"format": _FORMAT, "files": files, "notes": notes or {}})
            self._move(earlier, self.path, self._old, arriving=False)
            self._move(files, self._new, self.path, arriving=True)
            self._next_list.replace(self._list)
        finally:
            self._undo()

    def _undo(self) -> None:
        """Put the earlier result back if a replacement stopped halfway, as after a kill, and clear the scratch."""
        files = _read_list(self._next_list).get("files", {})
        arrived = [n for n in files if not (self._new / n).exists() and _is_unchanged(self.path / n, files[n])]
        self._move(arrived, self.path, self._new, arriving=False)
        if files:
            aside = [path.relative_to(self._old).as_posix() for path in self._old.rglob("*") if path.is_file()]
            self._move([n for n in aside if not (self.path / n).exists()], self._old, self.path, arriving=True)
        self._next_list.unlink(missing_ok=True)
        for scratch in (self._new, self._old):
            shutil.rmtree(scratch, ignore_errors=True)

    def _move(self, names: Iterable[str], source: Path, target: Path, arriving: bool) -> None:
        for name in sorted(names, key=lambda name: (name == self.names[-1]) == arriving):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(target / name)


def _read_list(path: Path) -> dict[str, Any]:
    """A list that is missing or damaged vouches for nothing."""
    try:
        listed = read_json(path)
    except InputError:
        return {}
    if not isinstance(listed, dict) or not {"format", "files", "notes"} <= listed.keys():
        return {}
    if listed["format"] > _FORMAT:
        raise InputError(f"{path.parent.parent}: a later release of monai_ext wrote this result")
    return listed


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns, checksum(path)]


def _is_unchanged(path: Path, stamp: list[int]) -> bool:
    """A copied folder has other times, and a crash can leave a file empty."""
    if not path.is_file():
        return False
    (size, time, crc), now = stamp, path.stat()
    return not now.st_size or (now.st_size == size and (now.st_mtime_ns == time or checksum(path) == crc))


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            value = isal_zlib.crc32(chunk, value)
    return value
