"""What the user is told on stderr while work goes on."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def notify(message: str) -> None:
    tqdm.write(message, sys.stderr)


def progress_bar(title: str, shown: bool = True, steps: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears after two seconds, and only on a terminal. `options` are tqdm's."""
    return tqdm(steps, title, delay=2, leave=False, disable=None if shown else True, **options)
