"""A trained variant's scores, and tables of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.metrics import paired_tests


@dataclass(frozen=True)
class Result:
    """A variant's bundle, and the rows of `pairs.csv` for each testing set."""

    run: Path
    tables: list[list[dict[str, Any]]]

    def values(self, column: str) -> np.ndarray:
        """From the first testing set that has the column."""
        found = ([row[column] for row in rows if row.get(column, "") != ""] for rows in self.tables)
        return np.array(next(filter(None, found), []), dtype=float)

    def mean(self, column: str, digits: int, scale: float = 1) -> str:
        values = self.values(column)
        return f"{scale * values.mean():.{digits}f}" if len(values) else ""


def p_value(first: Result, second: Result | None, column: str, test: str) -> float | None:
    if second is None or not len(first.values(column)):
        return None
    return paired_tests(first.values(column).tolist(), second.values(column).tolist())[test]


def shown(p: float | None) -> str:
    return "" if p is None else f"{p:.1g}"


def markdown(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows)) + "\n"
