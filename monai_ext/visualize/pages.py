"""What the HTML pages share."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def text(value: Any) -> str:
    """A user's text, safe to put into a page."""
    return html.escape(str(value))


def number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], kinds: str = "") -> str:
    """The cells are HTML. `kinds` are CSS classes; with `cards`, each cell shows its title in a narrow window."""
    starts = [f"<td data-title='{text(title)}'>" for title in titles] if "cards" in kinds else repeat("<td>")
    body = "".join("<tr>" + "".join(map("{}{}</td>".format, starts, row)) + "</tr>" for row in rows)
    head = "".join(f"<th>{title}</th>" for title in titles)
    return f"<table class='{kinds}'><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def page(title: str, body: str) -> str:
    return (
        "<!doctype html><html lang='en'><meta charset='utf-8'><meta name='viewport' content='width=device-width'>"
        f"<link rel='icon' href='data:,'><title>{title}</title><style>{asset('page.css')}</style>"
        f"<body>{body}</body></html>"
    )
