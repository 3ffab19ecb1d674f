"""A cohort's pairs, each with a folder of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ext.batch import folder_names
from monai_ext.data.columns import PAIR_ALIASES, is_pair_header, known_columns
from monai_ext.data.listing import list_scans, scan_name
from monai_ext.errors import InputError
from monai_ext.io.tables import read_table
from monai_ext.job import RegistrationJob
from monai_ext.options import COLUMNS, FILES


def jobs_from_table(table: Path, **options: Any) -> list[RegistrationJob]:
    """One job for each row, with its name as `output_dir`. The columns are `register`'s options, and `name`."""
    rows = read_table(table, is_pair_header)
    if not rows:
        raise InputError(f"{table}: expected a header with the columns fixed and moving, and a row for each pair")
    jobs = []
    for row in known_columns(table, rows, (*COLUMNS, "name"), PAIR_ALIASES):
        cells = {name: row[name] for name in COLUMNS if row.get(name)}
        given: Any = {name: table.parent / cell if name in FILES else _whole(cell) for name, cell in cells.items()}
        name = row.get("name") or f"{scan_name(row['moving'])}_to_{scan_name(row['fixed'])}"
        jobs.append(RegistrationJob(output_dir=name, **given, **options))
    return jobs


def jobs_with_atlas(
    images: Path, atlas: Path, atlas_label: Path | None, to_atlas: bool, **options: Any
) -> list[RegistrationJob]:
    """The atlas is warped onto each scan of a data set or, with `to_atlas`, each scan onto the atlas."""
    for path in filter(None, (atlas, atlas_label)):
        if not path.exists():
            raise InputError(f"{path}: no such file")
    jobs = []
    for entry in list_scans(images):
        if not any(path and path.samefile(entry["image"]) for path in (atlas, atlas_label)):
            sides: list[Any] = [(entry["image"], entry.get("label"), entry.get("mask")), (atlas, atlas_label, None)]
            (fixed, fixed_label, fixed_mask), (moving, moving_label, moving_mask) = sides[::-1] if to_atlas else sides
            name = "_".join(filter(None, (entry.get("patient"), scan_name(entry["image"]))))
            labels = moving_label and fixed_label, moving_label
            jobs.append(RegistrationJob(fixed, moving, name, *labels, fixed_mask, moving_mask, **options))
    return jobs


def in_own_folders(jobs: list[RegistrationJob], folder: Path, taken: Sequence[str]) -> list[RegistrationJob]:
    """Equal names are told apart by their files, and a row that is repeated counts once."""
    identities = (
        [*map(os.path.abspath, job.files().values()), *(getattr(job, key) for key in COLUMNS if key not in FILES)]
        for job in jobs
    )
    names = folder_names((str(job.output_dir) for job in jobs), identities, taken)
    return list({name: replace(job, output_dir=folder / name) for job, name in zip(jobs, names, strict=True)}.values())


def _whole(cell: str) -> int | str:
    """A column with a blank cell comes out of pandas as 1.0, and out of some spreadsheets as 1,00."""
    return int(found[1]) if (found := re.fullmatch(r"([0-9]+)([.,]0{0,2})?", cell)) else cell
