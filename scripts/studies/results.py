"""A trained variant's scores, and tables of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.metrics import subject_interval

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Result:
    """A variant's bundle for each seed, and for each testing set and seed the rows of `pairs.csv`."""

    runs: list[Path]
    tables: list[list[Rows]]

    def rows(self, column: str) -> list[Rows]:
        """For each seed, those with a value, from the first testing set that has any."""
        found = ([[row for row in rows if row.get(column, "") != ""] for rows in seeds] for seeds in self.tables)
        return next((seeds for seeds in found if seeds[0]), [])

    def values(self, column: str) -> np.ndarray:
        """For each pair, the mean over the seeds."""
        seeds = self.rows(column)
        return np.mean([[row[column] for row in rows] for rows in seeds], axis=0) if seeds else np.empty(0)

    def mean(self, column: str, digits: int, scale: float = 1) -> str:
        values = self.values(column)
        return f"{scale * values.mean():.{digits}f}" if len(values) else ""

    def by_seed(self, column: str, digits: int, scale: float = 1) -> str:
        return ", ".join(f"{scale * np.mean([row[column] for row in rows]):.{digits}f}" for rows in self.rows(column))


def lead(first: Result, second: Result | None, column: str, digits: int, scale: float = 1) -> str:
    """The mean difference, and its 95 % interval over subjects."""
    if second is None or second is first or not first.rows(column):
        return ""
    differences = scale * (first.values(column) - second.values(column))
    low, high = subject_interval(differences, [(row["fixed"], row["moving"]) for row in first.rows(column)[0]])
    return f"{differences.mean():+.{digits}f} ({low:+.{digits}f} to {high:+.{digits}f})"


def markdown(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["---"] * len(titles), *rows)) + "\n"
