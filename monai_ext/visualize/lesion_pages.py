"""The pages of a follow-up: one for each patient, and their index. Rows are those of `lesions.csv`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from monai_ext.visualize.lesion_curves import curve
from monai_ext.visualize.lesion_tiles import Tile, window_of
from monai_ext.visualize.pages import asset, page, table, text

Row = Mapping[str, Any]
_VERDICTS = ("failed", "doubtful", "plausible")


@dataclass(frozen=True)
class PatientPage:
    """Curves, figures and pictures of each lesion.

    Attributes:
        rows: the patient's.
        days: of each visit since the first, or `None`; earliest first.
        maps: their names.
        tiles: by label and visit.
        reports: by label and visit, the path from this page to the report of the registration that carried it.
    """

    rows: Sequence[Row]
    days: Mapping[str, float | None]
    maps: Sequence[str]
    tiles: Mapping[tuple[str, str], Sequence[Tile]]
    reports: Mapping[tuple[str, str], str]

    def write(self, path: Path) -> None:
        name = text(self.rows[0]["patient"])
        body = (
            f"<nav><a href='../index.html'>All patients</a></nav><h1>Patient {name}</h1>{_summary(self.rows)}"
            "<p class='note'>The visits are turned and shifted to lie alike, and not deformed, so sizes can be "
            "compared. <label><input id='outlines' type='checkbox' checked> Outlines</label></p>"
        )
        _write(path, f"Patient {name}", body + "".join(map(self._section, _by_label(self.rows))))

    def _section(self, rows: Sequence[Row]) -> str:
        maps = [name for name in self.maps if any(row[f"mean_{name}"] is not None for row in rows)]
        charts = [("Volume, ml", {"volume_ml": ""})]
        charts += [(name, {f"{kind}_{name}": kind for kind in ("median", "mean")}) for name in maps]
        curves = (f"<img alt='{text(title)}' src='{curve(rows, self.days, title, lines)}'>" for title, lines in charts)
        columns = {f"{kind}_{name}": f"{kind.title()} {text(name)}" for name in maps for kind in ("mean", "median")}
        cells = [
            [
                text(row["visit"]),
                _figure(row["volume_ml"]),
                _percent(row["change_percent"]),
                *(_figure(row[column]) for column in columns),
                _link(row["outline"] or "", self.reports.get(_key(row))),
                _verdict(row["verdict"]),
                text(row["note"]),
            ]
            for row in rows
        ]
        titles = ["Visit", "Volume, ml", "Change", *columns.values(), "Outline", "Verdict", "Note"]
        heading = "No lesion" if rows[0]["label"] is None else f"Lesion {_lesion(rows[0])}"
        return (
            f"<section><h2>{heading}</h2><div class='curves'>{''.join(curves)}</div>"
            f"<div class='wide'>{self._views(rows)}</div>{table(titles, cells, 'cards')}</section>"
        )

    def _views(self, rows: Sequence[Row]) -> str:
        """A map has one window for all visits. An image has one a visit, because MR has no fixed scale."""
        columns = [{(one.map_name, one.plane): one for one in self.tiles.get(_key(row), ())} for row in rows]
        windows = [window_of(one for one in own.values() if not one.map_name) if own else None for own in columns]
        lines = []
        for key in dict.fromkeys(key for own in columns for key in own):
            shared = window_of(own[key] for own in columns if key in own) if key[0] else None
            title = f"{text(key[0])}<small>{_figure(shared[0])} to {_figure(shared[1])}</small>" if shared else key[1]
            pictures = (
                own[key].svg(shared or window) if window and key in own else ""
                for own, window in zip(columns, windows, strict=True)
            )
            lines.append(f"<tr><th scope='row'>{title}</th>{''.join(f'<td>{one}</td>' for one in pictures)}</tr>")
        heads = "".join(
            f"<th scope='col'>{text(row['visit'])}<small class='{row['verdict']}'>{_caption(row)}</small></th>"
            for row in rows
        )
        return f"<table class='views'><tr><td></td>{heads}</tr>{''.join(lines)}</table>" if lines else ""


def write_patient_index(path: Path, patients: Sequence[Sequence[Row]], links: Sequence[str | None], csv: str) -> None:
    """Each lesion from its first visit to its latest; patients with a failure or a doubt come first."""
    cells = []
    for rows, link in sorted(zip(patients, links, strict=True), key=lambda one: _VERDICTS.index(_worst(one[0]))):
        for own in _by_label(rows):
            first, last = own[0], own[-1]
            notes = (f"Visit {row['visit']}: {row['note']}" for row in own if row["verdict"] != "plausible")
            cells.append(
                [
                    _link(first["patient"], link),
                    _lesion(first),
                    text(f"{len(own)}: {first['visit']} to {last['visit']}" if len(own) > 1 else f"1: {last['visit']}"),
                    _figure(first["volume_ml"]),
                    _figure(last["volume_ml"]),
                    "" if last["change_percent"] is None else str(round(last["change_percent"])),
                    _verdict(_worst(own)),
                    text(next(notes, "")),
                ]
            )
    titles = ["Patient", "Lesion", "Visits", "First, ml", "Latest, ml", "Change, %", "Verdict", "Note"]
    body = (
        f"<h1>Follow-up of {len(patients)} patient{'s' * (len(patients) > 1)}</h1>"
        f"{_summary([row for rows in patients for row in rows])}<p>{_link(csv, csv)} has every visit.</p>"
        f"{table(titles, cells, 'cards sortable')}<script>{asset('sorting.js')}</script>"
    )
    _write(path, "Follow-up", body)


def _write(path: Path, title: str, body: str) -> None:
    path.write_text(page(title, f"<style>{asset('lesion_pages.css')}</style>{body}"), "utf-8", "replace")


def _by_label(rows: Sequence[Row]) -> list[list[Row]]:
    lesions: dict[int | None, list[Row]] = {}
    for row in rows:
        lesions.setdefault(row["label"], []).append(row)
    return list(lesions.values())


def _key(row: Row) -> tuple[str, str]:
    return str(row["label"]), row["visit"]


def _lesion(row: Row) -> str:
    return text(": ".join(str(row[key]) for key in ("label", "name") if row[key] is not None))


def _worst(rows: Sequence[Row]) -> str:
    return str(min((row["verdict"] for row in rows), key=_VERDICTS.index))


def _summary(rows: Sequence[Row]) -> str:
    counts = ((sum(row["verdict"] == verdict for row in rows), verdict) for verdict in _VERDICTS[:2])
    troubles = " and ".join(f"{count} {verdict}" for count, verdict in counts if count)
    words = f"Of {len(rows)} measurements, {troubles}: see the notes." if troubles else "No check failed."
    return f"<div class='verdict {_worst(rows)}'>{words} Look at each carried outline before using its figures.</div>"


def _caption(row: Row) -> str:
    volume = "" if row["volume_ml"] is None else f"{_figure(row['volume_ml'])} ml"
    verdict = "" if row["verdict"] == "plausible" else row["verdict"]
    return ", ".join(filter(None, (volume, _percent(row["change_percent"]), verdict)))


def _verdict(verdict: str) -> str:
    return f"<span class='badge {verdict}'>{verdict}</span>"


def _link(words: str, target: str | None) -> str:
    return f"<a href='./{quote(target)}'>{text(words)}</a>" if target else text(words)


def _figure(value: float | None) -> str:
    """Three digits at least, because a map may be in any unit."""
    return "" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def _percent(value: float | None) -> str:
    return "" if value is None else f"{round(value):+d}&nbsp;%" if round(value) else "0&nbsp;%"
