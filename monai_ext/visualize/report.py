"""The self-contained page that shows one registration."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from monai_ext.geometry import Scan
from monai_ext.io.label_names import LabelName
from monai_ext.results import Registration
from monai_ext.visualize.heading import Heading, short_names
from monai_ext.visualize.pages import asset, page, text
from monai_ext.visualize.report_labels import outlines_on
from monai_ext.visualize.report_tables import metric_tables
from monai_ext.visualize.report_volumes import viewer_data

_SCRIPTS = ("sorting.js", "viewer_volumes.js", "viewer_maps.js", "viewer_outlines.js", "viewer_picture.js", "viewer.js")


def write_report(
    path: Path,
    registration: Registration,
    metrics: dict[str, Any],
    fixed_label: Scan | Sequence[Scan] | None = None,
    moving_label: Scan | Sequence[Scan] | None = None,
    uncertainty: bool = False,
    names: Mapping[int, LabelName] | None = None,
    heading: Heading | None = None,
) -> None:
    """Write the verdict, a slice viewer and the `metrics`, as `score_registration` gives them.

    Labels that overlap come as several maps, among which no id occurs twice.
    """
    heading = heading or Heading(*short_names(registration.fixed.name, registration.moving.name))
    fixed, moving = ([one] if isinstance(one, Scan) else one or [] for one in (fixed_label, moving_label))
    outlines = outlines_on(registration.warped_pair, fixed, moving, names or {})
    # Within a script element, only "<" can turn a label's name into markup.
    data = json.dumps(viewer_data(registration, outlines, uncertainty), separators=(",", ":")).replace("<", "\\u003c")
    title = text(heading.pair or f"{heading.moving} to {heading.fixed}")
    body = (
        f"<style>{asset('report.css')}</style>{_header(title, heading, metrics['verdict'])}{_verdict(metrics)}"
        f"<main>{asset('viewer.html')}<aside>{_scans(heading)}{metric_tables(metrics, outlines.labels)}</aside></main>"
        f"<script id='data' type='application/json'>{data}</script><script>{''.join(map(asset, _SCRIPTS))}</script>"
    )
    path.write_text(page(f"{title}: {metrics['verdict']}", body), encoding="utf-8", errors="replace")


def _header(title: str, heading: Heading, verdict: str) -> str:
    link = f"<a href='{quote(heading.index)}'>&larr; All pairs</a>" if heading.index else ""
    badge = f"<b class='badge {verdict}'>{verdict}</b>"
    return f"<header class='of-{verdict}'>{link}<h1 title='{title}'>{title}</h1>{badge}</header>"


def _verdict(metrics: dict[str, Any]) -> str:
    notes = "".join(f"<p class='verdict note'><b>Note:</b> {text(note)}</p>" for note in metrics["notes"])
    if not metrics["doubts"]:
        return (
            "<p class='verdict plausible'><b>Verdict: plausible.</b> "
            f"No check failed, which is no proof: look at the pictures.</p>{notes}"
        )
    doubts = "".join(f"<li>{text(doubt)}</li>" for doubt in metrics["doubts"])
    return (
        "<div class='verdict alarm' role='alert'><h2>Verdict: doubtful. Do not use this result unchecked.</h2>"
        f"<ul>{doubts}</ul></div>{notes}"
    )


def _scans(heading: Heading) -> str:
    return f"<dl><dt>Fixed</dt><dd>{text(heading.fixed)}</dd><dt>Moving</dt><dd>{text(heading.moving)}</dd></dl>"
