"""Registering many pairs with one loaded bundle."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tqdm import tqdm

from monai_ext.bundle_files import INFERENCE, WEIGHTS, find_bundle
from monai_ext.data.listing import is_pair_header, list_scans, scan_name
from monai_ext.data.tables import read_table, write_table
from monai_ext.data.writing import check_not_input, staged
from monai_ext.errors import InputError
from monai_ext.inputs import CHOICES, FILES
from monai_ext.job import METRICS, OUTPUTS, RegistrationJob
from monai_ext.registrar import Registrar
from monai_ext.scoring import as_row
from monai_ext.visualize import write_index

TABLE, INDEX, _RECORD = "metrics.csv", "index.html", "record.json"


def jobs_from_table(table: Path, folder: Path, **options: Any) -> list[RegistrationJob]:
    """One job for each row; the columns are `register`'s options, and an optional `name` for the pair's folder."""
    check_not_input(folder / TABLE, table)
    rows = read_table(table, is_pair_header)
    if not rows:
        raise InputError(f"{table}: expected a header with the columns fixed and moving, and a row for each pair")
    rows = [{title.removesuffix("_image"): cell for title, cell in row.items()} for row in rows]
    for title in rows[0]:
        if title.startswith(("fixed_label", "moving_label", "fixed_mask", "moving_mask")) and title not in FILES:
            raise InputError(f"{table}: there is no column {title}; did you mean {title.removesuffix('s')}?")
    jobs = []
    for row in rows:
        files = {name: table.parent / row[name] if row.get(name) else None for name in FILES}
        choices = {name: int(row[name]) if row[name].isdecimal() else row[name] for name in CHOICES if row.get(name)}
        name = row.get("name") or f"{scan_name(row['moving'])}_to_{scan_name(row['fixed'])}"
        jobs.append(RegistrationJob(output_dir=name, **files, **choices, **options))  # type: ignore[arg-type]
    return _in_own_folders(jobs, folder)


def jobs_with_atlas(
    images: Path, atlas: Path, atlas_label: Path | None, to_atlas: bool, folder: Path, **options: Any
) -> list[RegistrationJob]:
    """The atlas is warped onto each scan of a data set or, with `to_atlas`, each scan onto the atlas."""
    for path in filter(None, (atlas, atlas_label)):
        if not path.exists():
            raise InputError(f"{path}: no such file")
    if folder.resolve().is_relative_to(images.resolve()):
        raise InputError(f"{folder}: the results would be taken for scans; choose a folder outside {images}")
    jobs = []
    for entry in list_scans(images):
        if not any(path and path.samefile(entry["image"]) for path in (atlas, atlas_label)):
            sides: list[tuple[Any, Any]] = [(entry["image"], entry.get("label")), (atlas, atlas_label)]
            (fixed, fixed_label), (moving, moving_label) = sides[::-1] if to_atlas else sides
            name = "_".join(filter(None, (entry.get("patient"), scan_name(entry["image"]))))
            jobs.append(RegistrationJob(fixed, moving, name, moving_label and fixed_label, moving_label, **options))
    return _in_own_folders(jobs, folder)


def run_cohort(
    jobs: list[RegistrationJob], folder: Path, bundle: str, device: str | None, fast: bool = False
) -> list[dict[str, Any]]:
    """Do this process's share of the jobs that are not done. Return the table's rows so far, worst first."""
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if processes > 1:
        device = _own_device(device)
    root = find_bundle(bundle)
    model = _digest(path.read_bytes() for path in (root / INFERENCE, root / WEIGHTS) if path.exists())
    pipeline = Registrar(bundle, device, False, **({"fast": True} if fast else {})).pipeline
    with staged(folder):
        lock = FileLock(folder / ".lock")
    fingerprints = [_fingerprint(job, f"{model} {fast}") for job in jobs]
    share = list(zip(jobs, fingerprints, strict=True))[rank::processes]
    missing = [(job, fingerprint) for job, fingerprint in share if not _is_done(job, fingerprint)]
    for job, fingerprint in tqdm(missing, "Registering", len(share), initial=len(share) - len(missing), unit="pair"):
        own, record = Path(job.output_dir), {"inputs": fingerprint}
        try:
            (own / _RECORD).unlink(missing_ok=True)
            job.run(pipeline)
        except (RuntimeError, MemoryError, ValueError) as error:
            record["error"] = str(error) or type(error).__name__
            tqdm.write(f"{own.name} failed: {record['error']}")
        is_input = any(path.parent.resolve() == own.resolve() for path in job.files().values())
        with staged(own, OUTPUTS if "error" in record and not is_input else ()) as scratch:
            record["files"] = " ".join(name for name in OUTPUTS if (own / name).exists())
            (scratch / _RECORD).write_text(json.dumps(record))
    # Whichever process ends last sees every result.
    with lock, staged(folder) as scratch:
        rows = sorted(map(_row, jobs, fingerprints), key=_badness)
        write_table(scratch / TABLE, rows)
        write_index(scratch / INDEX, rows)
    return rows


def _in_own_folders(jobs: list[RegistrationJob], folder: Path) -> list[RegistrationJob]:
    """A name becomes one safe folder. Equal names are told apart by their files, so reordering rows changes nothing."""
    names = [re.sub(r"[^\w.+ -]", "_", str(job.output_dir)).strip(". ")[:80] or "pair" for job in jobs]
    counts = Counter(name.casefold() for name in (*names, TABLE, INDEX))
    placed = {}
    for job, name in zip(jobs, names, strict=True):
        if counts[name.casefold()] > 1:
            inputs = [*map(os.path.abspath, job.files().values()), *(str(getattr(job, key)) for key in CHOICES)]
            name += "_" + _digest(map(os.fsencode, inputs))[:8]
        placed[name] = replace(job, output_dir=folder / name)
    return list(placed.values())


def _own_device(device: str | None) -> str | None:
    if device in (None, "cuda") and torch.cuda.is_available():
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    return device


def _digest(parts: Any) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _fingerprint(job: RegistrationJob, model: str) -> str:
    """Changes with the bundle, the options and each input's size and time."""
    options = {name: value for name, value in vars(job).items() if name not in (*FILES, "output_dir")}
    parts = [model, str(options)]
    for name, path in job.files().items():
        stats = [file.stat() for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file()]
        parts.append(str([name, path.name, *((stat.st_size, stat.st_mtime_ns) for stat in stats)]))
    return _digest(map(os.fsencode, parts))


def _record(job: RegistrationJob, fingerprint: str) -> dict[str, str]:
    path = Path(job.output_dir, _RECORD)
    record = json.loads(path.read_text()) if path.is_file() else {}
    return record if record.get("inputs") == fingerprint else {}


def _is_done(job: RegistrationJob, fingerprint: str) -> bool:
    record = _record(job, fingerprint)
    files = [METRICS, *record.get("files", "").split()]
    return bool(record) and "error" not in record and all(Path(job.output_dir, name).exists() for name in files)


def _row(job: RegistrationJob, fingerprint: str) -> dict[str, Any]:
    row = {"pair": Path(job.output_dir).name, "fixed": str(job.fixed), "moving": str(job.moving)}
    if not _is_done(job, fingerprint):
        error = _record(job, fingerprint).get("error")
        return row | {"verdict": "failed" if error else "pending", "note": error or ""}
    metrics = json.loads(Path(job.output_dir, METRICS).read_text())
    return row | {"verdict": metrics["verdict"], "note": " ".join(metrics["doubts"])} | as_row(metrics)


def _badness(row: dict[str, Any]) -> tuple[float, ...]:
    def known(name: str, otherwise: float) -> float:
        return otherwise if row.get(name) is None else row[name]

    kind = ("failed", "pending", "doubtful", "plausible").index(row["verdict"])
    return kind, -known("tre_mm", 0), known("dice", 1), known("nmi", 0)
