"""3D Slicer's files of points. In memory they are `(N, 3)` LPS millimeters, NaN if not placed, and their names."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_ext.io.point_frames import Frame
from monai_ext.io.point_tables import read_numbers
from monai_ext.io.tables import read_rows

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_PLACED = "2"


def read_markups(path: Path) -> tuple[np.ndarray, list[str]]:
    points, names = [], []
    for markup in json.loads(path.read_text("utf-8-sig"))["markups"]:
        unit = markup.get("coordinateUnits", "mm")
        # A list is a code, its scheme and its meaning.
        frame = (
            Frame()
            .answering(markup.get("coordinateSystem", "LPS"))
            .answering(unit if isinstance(unit, str) else unit[0])
        )
        for mark in markup["controlPoints"]:
            is_placed = mark.get("positionStatus", "defined") == "defined"
            points.append(
                frame.to_lps(np.reshape(np.array(mark["position"], float), 3)) if is_placed else np.full(3, np.nan)
            )
            names.append(str(mark.get("label", "")))
    return np.array(points), names


def write_markups(path: Path, points: Sequence[list[float] | None], names: Sequence[str]) -> None:
    marks = [
        {"label": name, **({"position": point} if point else {"positionStatus": "undefined"})}
        for name, point in zip(names, points, strict=True)
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": marks}
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2) + "\n")


def read_fcsv(path: Path) -> tuple[np.ndarray, list[str]]:
    rows, frame, columns = read_rows(path, ","), Frame(), _FCSV_COLUMNS.split(",")
    for comment in (",".join(row).rstrip(",") for row in rows if row[0].startswith("#")):
        key, _, value = (part.strip("# ") for part in comment.partition("="))
        if key == "columns":
            stated = value.split(",")
            columns = columns if stated == columns[: len(stated)] else stated
        elif key == "CoordinateSystem":
            frame = frame.answering({"0": "RAS", "1": "LPS", "2": "IJK"}.get(value, value))
        else:
            frame = frame.remarking(comment)
    if not frame.systems:
        raise ValueError("it does not state its CoordinateSystem, LPS or RAS")
    # The status follows the columns that the file names.
    marks = [dict(zip([*columns, "status"], row, strict=False)) for row in rows if not row[0].startswith("#")]
    points = read_numbers([[mark[axis] for axis in "xyz"] for mark in marks]).reshape(-1, 3)
    points[[(mark.get("status") or _FCSV_PLACED) != _FCSV_PLACED for mark in marks]] = np.nan
    return frame.to_lps(points), [mark.get("label", mark.get("id", "")) for mark in marks]
