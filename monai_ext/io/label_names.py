"""The names and colors of a label map's ids, as users have them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from monai_ext.errors import InputError
from monai_ext.io.json_files import read_json
from monai_ext.io.tables import read_table
from monai_ext.options import names_a_file

_RGB = r"(?P<r>\d+)\s+(?P<g>\d+)\s+(?P<b>\d+)"
_ITK_SNAP = re.compile(rf'(?P<id>\d+)\s+{_RGB}\s+[\d.]+\s+\d\s+\d\s+"(?P<name>.*)"')
_FREESURFER = re.compile(rf"(?P<id>\d+)\s+(?P<name>\S.*?)(\s+{_RGB}(\s+\d+)?)?")
_ID_TITLES = ("id", "index", "label", "labelvalue")


class LabelName(NamedTuple):
    """A `color` is `#rrggbb`."""

    name: str
    color: str | None = None


def read_label_names(source: str | Path | Mapping[Any, Any]) -> dict[int, LabelName]:
    """From `1=spleen,6=liver`, a mapping, or a file: JSON, CSV, or a color table of Slicer, FreeSurfer or ITK-SNAP."""
    try:
        entries = [(int(str(key)), label) for key, label in _entries(source)]
        if not entries or not all(isinstance(label.name, str) and label.name for _, label in entries):
            raise ValueError
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"--label_names {source}: not readable ({error.strerror})") from error
    except (ValueError, TypeError, AttributeError, KeyError):
        raise InputError(f"--label_names {source}: expected a name for each id, as in 1=spleen,6=liver") from None
    return {key: label for key, label in entries if key}


def hex_color(parts: Sequence[float]) -> str:
    """From red, green and blue in 0 to 255."""
    if len(parts) != 3 or not all(0 <= part < 255.5 for part in parts):
        raise ValueError("not a color")
    return "#" + "".join(f"{round(part):02x}" for part in parts)


def color_parts(color: str) -> list[int]:
    """The reverse of `hex_color`."""
    return list(bytes.fromhex(color[1:]))


def _entries(source: Any) -> list[tuple[Any, LabelName]]:
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if not names_a_file(source):
        items = (item.partition("=") for item in source.split(","))
        return [(key, LabelName(name.strip())) for key, _, name in items]
    path = Path(source)
    if not path.is_file():
        raise InputError(f"--label_names {source}: no such file, nor a name for each id, as in 1=spleen,6=liver")
    if path.suffix.lower() == ".json":
        return _from_mapping(read_json(path))
    if path.suffix.lower() in (".csv", ".tsv"):
        return [_from_row(row) for row in read_table(path, lambda titles: "name" in titles) or []]
    lines = (line.strip() for line in path.read_text("utf-8-sig").splitlines())
    found = (_ITK_SNAP.fullmatch(line) or _FREESURFER.fullmatch(line) for line in lines if line[:1] not in "#")
    return [_from_row(match.groupdict() if match else {}) for match in found]


def _from_mapping(names: Mapping[Any, Any]) -> list[tuple[Any, LabelName]]:
    """A `dataset.json` has them under `labels`, and nnU-Net's goes from names to ids, or to lists that are no label."""
    names = names["labels"] if isinstance(names.get("labels"), Mapping) else names
    pairs = (
        (value, key) if isinstance(value, int) else (key, value)
        for key, value in names.items()
        if not isinstance(value, list)
    )
    return [(key, LabelName(name)) for key, name in pairs]


def _from_row(row: Mapping[str, Any]) -> tuple[Any, LabelName]:
    parts = [row.get(part) or row.get(f"color_{part}") for part in "rgb"]
    color = hex_color([float(str(part)) for part in parts]) if all(parts) else row.get("color") or None
    if color and not re.fullmatch("#[0-9a-fA-F]{6}", color):
        raise InputError(f"--label_names: the color of {row['name']} is not of the form #rrggbb")
    return next((row[title] for title in _ID_TITLES if title in row), None), LabelName(row["name"], color)
