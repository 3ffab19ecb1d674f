"""What the commands with many pairs share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_ext.commands.flags import with_flags
from monai_ext.errors import InputError
from monai_ext.options import NAMES
from monai_ext.terminal import notify

with_bundle_flags = with_flags(without=[name for name in NAMES if name != "output_dir"])
_MOST_LISTED = 10


def print_verdicts(rows: Sequence[Mapping[str, Any]], what: str, result: Path, table: Path) -> None:
    """Count the verdicts of a table's rows, and end with an error if any of them failed."""
    counts = Counter(row["verdict"] for row in rows)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + f"; look at {result}")
    # torchrun would stop the other processes as soon as one failed.
    if counts["failed"] and not (counts["pending"] and "RANK" in os.environ):
        raise InputError(f"{counts['failed']} of {len(rows)} {what} failed; {table} has the causes")


def print_doubts(rows: Sequence[Mapping[str, Any]], column: str, if_unused: str) -> None:
    """Name the doubtful rows by a column, for a result that is an image and cannot show them itself."""
    for row in [row for row in rows if row["verdict"] == "doubtful"][:_MOST_LISTED]:
        notify(
            f"{column.title()} {row[column]} is doubtful{'' if row['used'] else f', and {if_unused}'}: {row['note']}"
        )
