"""Folders named after users' text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from monai_ext.batch.records import digest


def folder_names(names: Iterable[str], identities: Iterable[Iterable[object]], taken: Sequence[str] = ()) -> list[str]:
    """A name becomes one safe folder. Equal ones are told apart by their identities, so their order changes nothing."""
    safe = [re.sub(r"[^\w.+ -]", "_", name).strip(". ")[:80] or "pair" for name in names]
    counts = Counter(name.casefold() for name in (*safe, *taken))
    return [
        name if counts[name.casefold()] == 1 else f"{name}_{digest(identity)[:8]}"
        for name, identity in zip(safe, identities, strict=True)
    ]
