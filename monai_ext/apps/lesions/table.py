"""The table of patients and visits."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from monai_ext.apps.label_files import LabelFile, SharedNames
from monai_ext.apps.lesions.order import timelines
from monai_ext.data.columns import known_columns
from monai_ext.errors import InputError
from monai_ext.io.tables import find_table

_REQUIRED = ("patient", "visit", "image")
_ALIASES = {"patient_id": "patient", "subject": "patient"}


@dataclass(frozen=True, eq=False)
class Visit:
    """One row. `days` count from the patient's first visit, if they are known; `maps` are keyed by their names."""

    name: str
    days: float | None
    image: Path
    label: LabelFile | None
    maps: dict[str, Path]


def read_visits(table: Path) -> tuple[dict[str, list[Visit]], list[str]]:
    """Return each patient's visits, earliest first, and the names of the maps as the header spells them."""
    found = find_table(table, lambda titles: set(_REQUIRED) <= {_ALIASES.get(title, title) for title in titles})
    if not found or not found.rows:
        raise InputError(f"{table}: expected a header with the columns patient, visit, image and label, and rows")
    titles = dict(zip(found.rows[0], found.header, strict=True))
    maps = {
        title: re.sub(r"^map[-_\s]+", "", titles[title], flags=re.I) for title in titles if title.startswith("map_")
    }
    for title in titles:
        if title == "map" or title.endswith("_map") or not maps.get(title, title):
            meant = re.sub(r"(^|[-_\s]+)map[-_\s]*$", "", titles[title], flags=re.I) or "NAME"
            raise InputError(f"{table}: there is no column {titles[title]}; did you mean map_{meant}?")
    rows: dict[str, list[dict[str, str]]] = {}
    for row in known_columns(table, found.rows, (*_REQUIRED, "label", *maps), _ALIASES):
        for column in _REQUIRED:
            if not row[column]:
                raise InputError(f"{table}: a row has no {column}: {', '.join(filter(None, row.values()))}")
        rows.setdefault(row["patient"], []).append(row)

    def path(cell: str | None) -> Path | None:
        """R and pandas write words into an empty cell."""
        return table.parent / cell if cell and cell.casefold() not in ("na", "n/a", "nan", "none", "-") else None

    patients: dict[str, list[Visit]] = {}
    visit_names = {patient: [row["visit"] for row in own] for patient, own in rows.items()}
    for patient, line in timelines(visit_names, str(table)).items():
        shared = SharedNames()
        by_name, visits = {row["visit"]: row for row in rows[patient]}, patients.setdefault(patient, [])
        for place, name in enumerate(line.names):
            row = by_name[name]
            files = {maps[title]: file for title in maps if (file := path(row[title]))}
            days = line.days[place] if line.days else None
            image = table.parent / row["image"]
            label = shared.add(outlines, image) if (outlines := path(row.get("label"))) else None
            visits.append(Visit(name, days, image, label, files))
        if visits[0].label is None:
            raise InputError(f"{table}: the first visit of patient {patient}, {visits[0].name}, has no label")
    return patients, list(maps.values())
