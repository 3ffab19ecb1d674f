"""What a report calls its pair."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from monai_ext.options import PairOptions


@dataclass(frozen=True)
class Heading:
    """The names of the two scans and, in a cohort, the name of the `pair` and the address of the `index` page."""

    fixed: str
    moving: str
    pair: str | None = None
    index: str | None = None

    @classmethod
    def of(cls, options: PairOptions, index: str | None = None) -> Heading:
        files = options.files()
        fixed, moving = short_names(files["fixed"], files["moving"])
        pair = Path(options.output_dir).name if index else None
        return cls(fixed + _choices(options, "fixed"), moving + _choices(options, "moving"), pair, index)


def short_names(first: str | Path, second: str | Path) -> tuple[str, str]:
    """The files' names, with only as many folders as tell them apart, since a folder can be named after a patient."""
    here, there = (Path(os.path.abspath(path)).parts for path in (first, second))
    count = next((n for n in range(1, min(len(here), len(there))) if here[-n] != there[-n]), 1)
    return "/".join(here[-count:]), "/".join(there[-count:])


def _choices(options: PairOptions, role: str) -> str:
    chosen = {kind: getattr(options, f"{role}_{kind}") for kind in ("series", "volume")}
    return "".join(f", {kind} {number}" for kind, number in chosen.items() if number is not None)
