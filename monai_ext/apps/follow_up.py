"""Following lesions from the visit where they were outlined to every later one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from monai_ext.apps.lesions.measuring import INDEX, LABELS, map_files, measure, read_visit, reports
from monai_ext.apps.lesions.table import Visit, read_visits
from monai_ext.apps.lesions.views import cut_tiles
from monai_ext.apps.pairs import bundle_options
from monai_ext.batch import Batch, Outcome, Step, folder_names
from monai_ext.errors import InputError
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.tables import write_table
from monai_ext.metrics.regions import label_regions
from monai_ext.registrar import Registrar
from monai_ext.terminal import progress_bar
from monai_ext.visualize.lesion_pages import PatientPage, write_patient_index

TABLE = "lesions.csv"
OUTPUTS = INDEX, TABLE


def follow_up(visits: str | Path, output_dir: str | Path, **options: Any) -> list[dict[str, Any]]:
    """Do what `monai-ext follow_up` does, with its options, and return the rows of `lesions.csv`."""
    bundle = bundle_options("follow_up", output_dir, options)
    table, maps = read_visits(Path(visits))
    batch = Batch(Path(visits), OutputFolder(output_dir, "follow_up", OUTPUTS, signed=False), bundle)
    folders = folder_names(table, ([name] for name in table), OUTPUTS)
    patients = [
        _Patient(name, own, maps, batch.folder.path / folder, batch.registrar)
        for (name, own), folder in progress_bar("Reading", True, list(zip(table.items(), folders, strict=True)))
    ]
    steps = [step for patient in patients for step in patient.steps]
    with batch.claimed(steps, later=[patient.page for patient in patients]):
        found = {outcome.step: outcome for outcome in batch.finish(steps, "Registering")}
        outcomes = [[found[step] for step in patient.steps] for patient in patients]
        pages = batch.finish([one.page_step(own) for one, own in zip(patients, outcomes, strict=True)], "Drawing")
        rows = [list(patient.rows(own)) for patient, own in zip(patients, outcomes, strict=True)]
        links = [None if page.error else f"{page.path.name}/{INDEX}" for page in pages]

        def write(scratch: Path) -> None:
            write_table(scratch / TABLE, (row for own in rows for row in own))
            write_patient_index(scratch / INDEX, rows, links, TABLE)

        batch.conclude(write, [*found.values(), *pages], [*maps, *(repr(own) for own in rows)], {})
    for page in pages:
        if page.error:
            raise InputError(f"{page.step.name} is missing, though {TABLE} is whole: {page.error}")
    return [row for own in rows for row in own]


class _Patient:
    """The steps for one patient's visits, and the rows and the page that they lead to."""

    def __init__(self, name: str, visits: list[Visit], maps: list[str], folder: Path, registrar: Registrar) -> None:
        self.name, self.visits, self.maps, self.registrar = name, visits, maps, registrar
        self.page = Step.at(folder, INDEX)
        self.steps: list[Step] = []
        self.lesions: list[list[int | None]] = []
        self.names: dict[int, str] = {}
        origins: dict[Visit, set[int]] = {}
        known: set[int] = set()
        names = folder_names((visit.name for visit in visits), ([visit.name] for visit in visits), self.page.names)
        for visit, own in zip(visits, names, strict=True):
            self.steps.append(self._step(visit, dict(origins), folder / own))
            given = _given_lesions(visit)
            self.names = {label: name for label, name in given.items() if name} | self.names
            if (new := given.keys() - known) or not origins:
                origins[visit], known = new, known | new
            self.lesions.append([*sorted(known)])

    def _step(self, visit: Visit, origins: dict[Visit, set[int]], folder: Path) -> Step:
        files, options = {f"map {name}": path for name, path in visit.maps.items()}, []
        for role, one in (("fixed", visit), *((f"moving{n or ''}", origin) for n, origin in enumerate(origins))):
            files[role] = one.image
            if one.label:
                files[f"label of {role}"] = one.label.path
                options += [f"{role} {flag}" for flag in one.label.flags()]
        title = f"{self.name}, visit {visit.name}"
        outputs = Step.at(folder, LABELS, *map_files(visit).values(), *reports(origins))
        return Step(title, outputs, partial(measure, self.registrar, visit, origins, title), files, options=options)

    def page_step(self, outcomes: Sequence[Outcome]) -> Step:
        rows = list(self.rows(outcomes))

        def write(scratch: Path) -> None:
            links = {
                (label, visit.name): f"{outcome.path.name}/{lesion['report']}"
                for visit, outcome in zip(self.visits, outcomes, strict=True)
                for label, lesion in outcome.result.get("lesions", {}).items()
                if "report" in lesion
            }
            days = {visit.name: visit.days for visit in self.visits}
            PatientPage(rows, days, self.maps, cut_tiles(self.visits, outcomes), links).write(scratch / INDEX)

        images = {f"image {number}": visit.image for number, visit in enumerate(self.visits)}
        return Step(f"The page of {self.name}", self.page, write, images, outcomes, [repr(rows)])

    def rows(self, outcomes: Sequence[Outcome]) -> Iterator[dict[str, Any]]:
        """A visit that failed has rows too, without figures."""
        first = outcomes[0].result.get("lesions", {})
        statistics = [f"{kind}_{name}" for name in self.maps for kind in ("mean", "median")]
        for visit, ids, outcome in zip(self.visits, self.lesions, outcomes, strict=True):
            for label in ids or [None]:
                lesion = outcome.result.get("lesions", {}).get(str(label), {})
                volume, before = lesion.get("volume_ml"), first.get(str(label), {}).get("volume_ml")
                error = outcome.error or (None if lesion else outcomes[0].error or "The label map outlines no lesion.")
                notes = [] if label in self.lesions[0] else ["The lesion was not outlined at the first visit."]
                yield {
                    "patient": self.name,
                    "visit": visit.name,
                    "label": label,
                    "volume_ml": volume,
                    "change_percent": 100 * (volume / before - 1) if before and volume is not None else None,
                    **{column: lesion.get(column) for column in statistics},
                    "name": self.names.get(label or 0),
                    "outline": lesion.get("outline"),
                    "verdict": "failed" if error else "doubtful" if lesion["doubts"] else "plausible",
                    "note": error or " ".join(lesion["doubts"] + lesion["notes"] + notes),
                }


def _given_lesions(visit: Visit) -> dict[int, str | None]:
    """The ids that a visit outlines, with any names."""
    with suppress(InputError):  # The visit then fails, with the cause.
        if visit.label:
            labels = read_visit(visit)[1]
            ids = (label for layer in labels.layers for label in label_regions(layer.array))
            return {label: labels.names[label].name if label in labels.names else None for label in ids}
    return {}
