"""A lesion's figures over time."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_ext.visualize.lesion_tiles import data_address

_INK, _DOUBT, _COLORS = "#8d939d", "#e0a030", ("#4a9be8", "#58b368")
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}
_MOST_NAMED = 8


def curve(
    rows: Sequence[Mapping[str, Any]], days: Mapping[str, float | None], title: str, lines: dict[str, str]
) -> str:
    """The address of a picture of one lesion's rows; `lines` gives the legend for each column that is drawn.

    Visits are spaced by their `days` if those are known. A doubtful figure is a cross, and no line passes through it.
    """
    is_timed = None not in days.values()
    times = {name: day if is_timed else place for place, (name, day) in enumerate(days.items())}
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser sets the text, in its own fonts.
        figure = Figure((4.1, 2.5))
        axes = figure.add_axes((0.16, 0.27, 0.8, 0.6), title=title)
        _draw(axes, np.array([times[row["visit"]] for row in rows], float), rows, lines)
        if is_timed:
            axes.set_xlabel("Days since the first visit")
        else:
            named = list(times)[:: 1 + (len(times) - 1) // _MOST_NAMED]
            slant: Any = {"rotation": 25, "ha": "right"} if sum(map(len, named)) > 36 else {}
            axes.set_xticks(np.array([times[name] for name in named]), [name[:14] for name in named], **slant)
            axes.set(xlabel="" if slant else "Visit", xlim=(-0.3, len(times) - 0.7))
        figure.savefig(file := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None})
    return data_address("image/svg+xml", file.getvalue())


def _draw(axes: Axes, times: np.ndarray, rows: Sequence[Mapping[str, Any]], lines: dict[str, str]) -> None:
    """The scale includes 0, so that noise does not look like a change."""
    trusted = np.array([row["verdict"] == "plausible" for row in rows])
    for number, (column, name) in enumerate(lines.items()):
        values = np.array([row[column] for row in rows], float)
        sure, unsure = np.isfinite(values) & trusted, np.isfinite(values) & ~trusted
        axes.plot(times[sure], values[sure], "o-", color=_COLORS[number], label=name, markersize=5)
        if unsure.any():
            axes.plot(times[unsure], values[unsure], "x", color=_DOUBT, label="" if number else "doubtful")
    low, high = axes.get_ylim()
    axes.set_ylim(min(1.1 * low, 0) if axes.dataLim.ymin < 0 else 0, max(1.1 * high, 0))
    if axes.get_legend_handles_labels()[1]:
        axes.legend(frameon=False, ncols=3, loc="lower center", fontsize=9, columnspacing=1)
