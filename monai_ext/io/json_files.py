"""JSON files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError
from monai_ext.io.writing import staged


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not readable JSON ({error})") from error


def write_json(path: Path, contents: Any) -> None:
    """Replace `path` only once the new file is whole."""
    with staged(path) as scratch:
        scratch.write_text(json.dumps(contents, indent=4, default=str) + "\n")
