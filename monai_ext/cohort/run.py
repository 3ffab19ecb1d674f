"""Working through a cohort's pairs, and listing the results."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_ext.cohort.jobs import in_own_folders, jobs_from_table, jobs_with_atlas
from monai_ext.cohort.records import Records, digest, stored_metrics
from monai_ext.errors import InputError
from monai_ext.fields.device import own_device
from monai_ext.inferers import RegistrationPipeline
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.locks import taking_turns
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.io.writing import check_not_input
from monai_ext.job import RegistrationJob
from monai_ext.options import BundleOptions, split_options
from monai_ext.registrar import Registrar
from monai_ext.results.scoring import as_row
from monai_ext.terminal import notify, progress_bar
from monai_ext.visualize import write_index

OUTPUTS = INDEX, TABLE = "index.html", "metrics.csv"


def register_cohort(
    source: str | Path,
    output_dir: str | Path,
    atlas: str | Path | None = None,
    atlas_label: str | Path | None = None,
    to_atlas: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Do what `monai-ext cohort` does, with its options, and return the table's rows, worst first.

    Under `torchrun`, this process does its share, and rows of the others' may be `pending`.
    """
    bundle, options = split_options(options)
    RegistrationJob(source, source, output_dir, **options).check_options()
    source, folder = Path(source), OutputFolder(output_dir, "cohort", OUTPUTS)
    check_not_input(folder.path / TABLE, source)
    if atlas is not None:
        if folder.path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{output_dir}: the results would be taken for scans; choose a folder outside {source}")
        jobs = jobs_with_atlas(source, Path(atlas), Path(atlas_label) if atlas_label else None, to_atlas, **options)
    elif atlas_label or to_atlas or source.is_dir():
        raise InputError("a folder of scans, --atlas_label and --to_atlas all need --atlas")
    else:
        jobs = jobs_from_table(source, **options)
    return _Run(in_own_folders(jobs, folder.path, OUTPUTS), folder, Records(source, bundle)).finish(bundle)


@dataclass
class _Run:
    jobs: list[RegistrationJob]
    folder: OutputFolder
    records: Records

    def __post_init__(self) -> None:
        self.rank, self.processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.team = digest([self.processes, *((self.records.recipe(job), job) for job in self.jobs)])[:16]
        self.failures: dict[str, str] = {}

    def finish(self, bundle: BundleOptions) -> list[dict[str, Any]]:
        share = self.jobs[self.rank :: self.processes]
        missing = [job for job in share if not self.records.is_done(job)]
        for job in missing:
            self.records.check_replaceable(job)
        device = (
            str(own_device(bundle.device)) if self.processes > 1 and bundle.device in (None, "cuda") else bundle.device
        )
        pipeline = Registrar(**replace(bundle, device=device).settings(), progress=False).pipeline
        with self.folder.claimed(OUTPUTS, self.team, self.rank):
            self._failures_file(self.rank).unlink(missing_ok=True)
            try:
                for job in progress_bar(
                    "Registering", True, missing, total=len(share), initial=len(share) - len(missing)
                ):
                    self._register(job, pipeline)
            finally:  # After Ctrl-C too, the table says what the folders hold.
                rows = self._write_table()
        return rows

    def _register(self, job: RegistrationJob, pipeline: RegistrationPipeline) -> None:
        try:
            job.run(pipeline, self.records.notes(job), index=f"../{INDEX}")
        except (RuntimeError, MemoryError, ValueError) as error:
            name = Path(job.output_dir).name
            self.failures[name] = str(error) or type(error).__name__
            notify(f"{name} failed: {self.failures[name]}")

    def _write_table(self) -> list[dict[str, Any]]:
        """Whichever process ends last sees every result."""
        with taking_turns(self.folder.books):
            if self.processes > 1:
                write_json(self._failures_file(self.rank), self.failures)
            failures: dict[str, str] = {}
            for path in filter(Path.exists, map(self._failures_file, range(self.processes))):
                failures |= read_json(path)
            rows = sorted((self._row(job, failures | self.failures) for job in self.jobs), key=_badness)
            with self.folder.replacing() as scratch:
                write_table(scratch / TABLE, rows)
                write_index(scratch / INDEX, rows)
        return rows

    def _failures_file(self, rank: int) -> Path:
        return self.folder.books / f"failures-{self.team}-{rank}.json"

    def _row(self, job: RegistrationJob, failures: dict[str, str]) -> dict[str, Any]:
        """Its figures and `settings` are those of the result in the pair's folder, even of an earlier one."""
        folder = job.folder()
        row = {"pair": folder.path.name, "fixed": str(job.fixed), "moving": str(job.moving), "verdict": "", "note": ""}
        metrics = stored_metrics(job)
        if metrics:
            settings = (folder.notes() or {}).get("settings", "not recorded")
            row |= {"settings": settings} | as_row(metrics)
        if metrics and self.records.is_done(job):
            return row
        error = failures.get(folder.path.name)
        kept = [f"The earlier result is kept; its settings: {row['settings']}."] if metrics else []
        return row | {"verdict": "failed" if error else "pending", "note": "; ".join([error, *kept] if error else kept)}


def _badness(row: dict[str, Any]) -> tuple[float, ...]:
    def known(name: str, otherwise: float) -> float:
        return otherwise if row.get(name) is None else row[name]

    kind = ("failed", "pending", "doubtful", "plausible").index(row["verdict"])
    return kind, -known("tre_mm", 0), known("dice", 1), known("nmi", 0)
