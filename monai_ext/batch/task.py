"""A piece of work with a folder of its own, and how it ended."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from monai_ext.io.json_files import write_json
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.writing import check_not_input

RESULT = "result.json"


class Task(Protocol):
    """What a batch needs to know in order to do something once."""

    @property
    def name(self) -> str:
        """For messages."""

    @property
    def folder(self) -> OutputFolder: ...

    @property
    def files(self) -> Mapping[str, Path]:
        """The inputs by their roles. The task is done again when the contents of one change."""

    @property
    def flags(self) -> Sequence[str]:
        """Everything else that changes the result, besides the bundle."""

    def check(self) -> None:
        """Refuse if running would replace something of the user's."""

    def is_sound(self) -> bool:
        """Whether the result in the folder can still be used."""

    def run(self, notes: dict[str, Any]) -> None:
        """Write all the outputs or none, and have the folder remember `notes`."""


@dataclass(frozen=True, eq=False)
class Step:
    """A `Task` of the commands that build on registrations.

    Attributes:
        name: for messages.
        folder: see `Step.at`.
        work: writes the outputs into a scratch folder, and returns what `result.json` is to hold. Reasons not to trust
            the result are listed there under `doubts`, and other remarks under `notes`.
        inputs: the user's files, by their roles.
        after: the earlier steps whose results it reads.
        options: everything else that changes the result, in words.
    """

    name: str
    folder: OutputFolder
    work: Callable[[Path], dict[str, Any] | None]
    inputs: Mapping[str, Path] = field(default_factory=dict)
    after: Sequence[Outcome] = ()
    options: Sequence[str] = ()

    @staticmethod
    def at(path: Path, *outputs: str) -> OutputFolder:
        """The folder of a step that may write these files."""
        return OutputFolder(path, "step", [*outputs, RESULT], signed=False)

    @cached_property
    def files(self) -> dict[str, Path]:
        done = [one for one in self.after if not one.error]
        earlier = {f"{n}/{name}": one.path / name for n, one in enumerate(done) for name in one.step.folder.names}
        return {**self.inputs, **{role: path for role, path in earlier.items() if path.exists()}}

    @property
    def flags(self) -> list[str]:
        return [*self.options, *(f"{one.step.name} {one.error or 'done'}" for one in self.after)]

    def check(self) -> None:
        for name in self.folder.names:
            check_not_input(self.folder.path / name, *self.files.values())
        self.folder.check(self.folder.names)

    def is_sound(self) -> bool:
        return self.folder.is_intact()

    def run(self, notes: dict[str, Any]) -> None:
        with self.folder.claimed(self.folder.names), self.folder.replacing(notes) as scratch:
            write_json(scratch / RESULT, self.work(scratch) or {})


@dataclass(frozen=True)
class Outcome:
    """A step's `result`, or the `error` that stopped it."""

    step: Step
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def path(self) -> Path:
        return self.step.folder.path

    @property
    def doubts(self) -> list[str]:
        return list(self.result.get("doubts", []))

    @property
    def verdict(self) -> str:
        return "failed" if self.error else "doubtful" if self.doubts else "plausible"

    @property
    def note(self) -> str:
        return self.error or " ".join(self.doubts + self.result.get("notes", []))

    def is_usable(self, keep_doubtful: bool) -> bool:
        return self.verdict == "plausible" or (keep_doubtful and not self.error)
