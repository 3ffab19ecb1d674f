"""Working through a cohort's pairs, and listing the results."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from monai_ext.batch import Batch
from monai_ext.batch.records import changed_options
from monai_ext.cohort.jobs import in_own_folders, jobs_from_table, jobs_with_atlas
from monai_ext.errors import InputError
from monai_ext.io.json_files import read_json
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.io.writing import check_not_input
from monai_ext.job import METRICS, RegistrationJob
from monai_ext.options import FILES, split_options
from monai_ext.registrar import Registrar
from monai_ext.results.scoring import as_row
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
        folder.check_outside(source)
        jobs = jobs_with_atlas(source, Path(atlas), Path(atlas_label) if atlas_label else None, to_atlas, **options)
    elif atlas_label or to_atlas or source.is_dir():
        raise InputError("a folder of scans, --atlas_label and --to_atlas all need --atlas")
    else:
        jobs = jobs_from_table(source, **options)
    batch = Batch(source, folder, bundle)
    pairs = [_Pair(job, batch.registrar) for job in in_own_folders(jobs, folder.path, OUTPUTS)]
    with batch.claimed(pairs):
        try:
            batch.do_share(pairs, "Registering")
        finally:  # After Ctrl-C too, the table says what the folders hold.
            with batch.replacing() as scratch:  # Whichever process ends last sees every result.
                failures = batch.all_failures()
                rows = sorted((_row(pair, batch, failures.get(pair.name)) for pair in pairs), key=_badness)
                write_table(scratch / TABLE, rows)
                write_index(scratch / INDEX, rows)
    return rows


class _Pair:
    """A registration as a `Task`."""

    def __init__(self, job: RegistrationJob, registrar: Registrar) -> None:
        self.job, self.registrar, self.folder, self.files = job, registrar, job.folder(), job.files()
        self.name, self.flags = self.folder.path.name, changed_options(job, (*FILES, "output_dir", "dataset_dir"))

    def check(self) -> None:
        self.folder.check(self.job.outputs())

    def is_sound(self) -> bool:
        return self.metrics() is not None

    def run(self, notes: dict[str, Any]) -> None:
        self.job.run(self.registrar.pipeline, notes, index=f"../{INDEX}")

    def metrics(self) -> dict[str, Any] | None:
        """Those of the result in the folder, if there is one."""
        with suppress(InputError):
            metrics = read_json(self.folder.path / METRICS)
            if isinstance(metrics, dict) and {"verdict", "doubts", "similarity"} <= metrics.keys():
                return metrics
        return None


def _row(pair: _Pair, batch: Batch, error: str | None) -> dict[str, Any]:
    """Its figures and `settings` are those of the result in the pair's folder, even of an earlier one."""
    row = {"pair": pair.name, "fixed": str(pair.job.fixed), "moving": str(pair.job.moving), "verdict": "", "note": ""}
    metrics = pair.metrics()
    if metrics:
        settings = (pair.folder.notes() or {}).get("settings", "not recorded")
        row |= {"settings": settings} | as_row(metrics)
    if metrics and batch.records.is_done(pair):
        return row
    kept = [f"The earlier result is kept; its settings: {row['settings']}."] if metrics else []
    return row | {"verdict": "failed" if error else "pending", "note": "; ".join([error, *kept] if error else kept)}


def _badness(row: dict[str, Any]) -> tuple[float, ...]:
    def known(name: str, otherwise: float) -> float:
        return otherwise if row.get(name) is None else row[name]

    kind = ("failed", "pending", "doubtful", "plausible").index(row["verdict"])
    return kind, -known("tre_mm", 0), known("dice", 1), known("nmi", 0)
