"""The page that lists a cohort's registrations."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from monai_ext.visualize.pages import asset, number, page, table, text

_COLUMNS = {
    "tre_mm": "Landmark error, mm",
    "dice_before": "Dice before",
    "dice": "Dice",
    "nmi": "Mutual information",
    "folded_percent": "Folded, %",
}


def write_index(path: Path, rows: list[dict[str, Any]]) -> None:
    """List the rows of a cohort's table in their order, each linked to its report."""
    columns = [name for name in _COLUMNS if any(name in row for row in rows)]
    cells = []
    for row in rows:
        name = text(row["pair"])
        link = f"<a href='./{quote(row['pair'])}/report.html'>{name}</a>" if "settings" in row else name
        verdict = f"<span class='badge {row['verdict']}'>{row['verdict']}</span>"
        figures = (number(row.get(column), 3) for column in columns)
        cells.append([link, verdict, text(row["note"]), *figures, text(row.get("settings", ""))])
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items())
    titles = ["Pair", "Verdict", "Note", *(_COLUMNS[name] for name in columns), "Settings"]
    body = f"<h1>{len(rows)} pairs, worst first</h1><p>{counts}</p>{table(titles, cells, 'cards sortable')}"
    path.write_text(page("Cohort", f"{body}<script>{asset('sorting.js')}</script>"), encoding="utf-8", errors="replace")
