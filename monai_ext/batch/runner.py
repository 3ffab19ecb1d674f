"""Working through tasks, alone or as one of the processes that `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_ext.batch.records import Records, digest
from monai_ext.batch.task import RESULT, Outcome, Step, Task
from monai_ext.errors import InputError
from monai_ext.fields.device import own_device
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.locks import taking_turns
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.writing import check_not_input
from monai_ext.options import BundleOptions
from monai_ext.registrar import Registrar
from monai_ext.terminal import notify, progress_bar


class Batch:
    """One run of a command on `source` into `folder`. A task that is done is kept, and one that fails is recorded.

    The processes agree through files alone, so several machines need only share the folder.
    """

    def __init__(self, source: Path, folder: OutputFolder, bundle: BundleOptions) -> None:
        self.folder, self.records = folder, Records(source, bundle)
        self.rank, self.processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.processes > 1 and bundle.device in (None, "cuda"):
            bundle = replace(bundle, device=str(own_device(bundle.device)))
        self.registrar = Registrar(**bundle.settings(), progress=False)
        self._team, self._failures = "", dict[str, str]()

    @contextmanager
    def claimed(self, tasks: Sequence[Task], later: Sequence[OutputFolder] = ()) -> Iterator[None]:
        """Keep out all but the processes with these first `tasks`.

        Refuse beforehand if the user's files are in their way, or in that of steps that will fill the `later` folders.
        """
        inputs = {path for task in tasks for path in task.files.values()}
        for name in self.folder.names:
            check_not_input(self.folder.path / name, self.records.source, *inputs)
        self._missing(tasks[self.rank :: self.processes])
        for folder in later:
            folder.check(folder.names)
        plan = ((self.records.recipe(task), task.folder.path, task.files) for task in tasks)
        self._team = digest([self.processes, *plan])[:16]
        with self.folder.claimed(self.folder.names, self._team, self.rank):
            self._failures_file(self.rank).unlink(missing_ok=True)
            yield

    def do_share(self, tasks: Sequence[Task], title: str) -> None:
        """Do what is missing of this process's share."""
        share = tasks[self.rank :: self.processes]
        missing = self._missing(share)
        for task in progress_bar(title, True, missing, total=len(share), initial=len(share) - len(missing)):
            if error := self._attempt(task):
                notify(f"{task.name} failed: {error}")

    def finish(self, steps: Sequence[Step], title: str) -> list[Outcome]:
        """Do this process's share, then whatever no other has begun, and wait for the rest.

        So no process depends on another one living, or ever starting.
        """
        self.do_share(steps, title)
        others = [step for place, step in enumerate(steps) if place % self.processes != self.rank]
        for is_patient in (False, True):
            for step in reversed(others):
                if self._key(step) not in self._failures:
                    with suppress(Timeout):
                        self._attempt(step, is_patient)
        return [self._outcome(step) for step in steps]

    def require(self, step: Step) -> Outcome:
        """`finish` one step without which nothing can follow."""
        if error := self._attempt(step):
            raise InputError(error)
        return self._outcome(step)

    @contextmanager
    def replacing(self, notes: dict[str, Any] | None = None) -> Iterator[Path]:
        """`OutputFolder.replacing` for the command's own files, one process at a time."""
        with taking_turns(self.folder.books), self.folder.replacing(notes) as scratch:
            yield scratch

    def conclude(
        self,
        write: Callable[[Path], None],
        after: Sequence[Outcome],
        options: Sequence[str],
        inputs: Mapping[str, Path],
    ) -> None:
        """`write` the command's own files into a scratch folder, unless they are up to date; see `Step`."""
        step = Step("", self.folder, write, inputs, after, options)
        with self._turn(step):
            if not self.records.is_done(step):
                with self.replacing(self.records.notes(step)) as scratch:
                    write(scratch)

    def all_failures(self) -> dict[str, str]:
        """Within `replacing`: the causes that this process and those before it have met, by each task's folder."""
        if self.processes > 1:
            write_json(self._failures_file(self.rank), self._failures)
        failures: dict[str, str] = {}
        for path in filter(Path.exists, map(self._failures_file, range(self.processes))):
            failures |= read_json(path)
        return failures | self._failures

    def _missing(self, tasks: Sequence[Task]) -> list[Task]:
        missing = []
        for task in tasks:
            # A folder that another process is filling is neither whole nor anybody else's.
            with suppress(Timeout), self._turn(task, is_patient=False):
                if self.records.is_done(task):
                    continue
                self.records.check_replaceable(task)
            missing.append(task)
        return missing

    def _attempt(self, task: Task, is_patient: bool = True) -> str | None:
        """Return the cause if it fails."""
        with self._turn(task, is_patient):
            try:
                if not self.records.is_done(task):
                    self.records.check_replaceable(task)
                    task.run(self.records.notes(task))
            except (RuntimeError, MemoryError, ValueError) as error:
                self._failures[self._key(task)] = str(error) or type(error).__name__
        return self._failures.get(self._key(task))

    def _outcome(self, step: Step) -> Outcome:
        error = self._failures.get(self._key(step))
        if error and not self.records.is_done(step):  # Another process may have had the memory that this one lacked.
            return Outcome(step, {}, error)
        return Outcome(step, read_json(step.folder.path / RESULT))

    def _turn(self, task: Task, is_patient: bool = True) -> AbstractContextManager[object]:
        """One process at a time looks at a task. Without patience, `Timeout` is raised if another one does."""
        if self.processes == 1 or not self.folder.books.exists():
            return nullcontext()
        return FileLock(self.folder.books / "turns" / digest([self._key(task)])[:16], timeout=-1 if is_patient else 0)

    def _key(self, task: Task) -> str:
        return task.folder.path.relative_to(self.folder.path).as_posix()

    def _failures_file(self, rank: int) -> Path:
        return self.folder.books / f"failures-{self._team}-{rank}.json"
