"""Small pictures of one slice through a lesion."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from matplotlib.image import imsave


class Plane(NamedTuple):
    """The RAS directions of a picture's down, right and away as columns, and the letters at its left and top."""

    axes: np.ndarray
    left: str
    top: str


PLANES = {
    "Axial": Plane(np.array([[0, -1, 0], [-1, 0, 0], [0, 0, 1]]), "R", "A"),
    "Coronal": Plane(np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]]), "R", "S"),
    "Sagittal": Plane(np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]), "A", "S"),
}


@dataclass(frozen=True, eq=False)
class Tile:
    """A square of `width_mm` in one of the `PLANES`, of the visit's image or of a map.

    `values` are NaN outside the scan, and `share` is the lesion's in each pixel; both are `(rows, columns)`.
    """

    plane: str
    map_name: str | None
    values: np.ndarray
    share: np.ndarray
    width_mm: float

    def svg(self, window: tuple[float, float]) -> str:
        """With its outline, its sides and a scale bar."""
        size, plane = len(self.values), PLANES[self.plane]
        imsave(file := io.BytesIO(), self.values, vmin=window[0], vmax=window[1], cmap="gray", format="png")
        lines: Any = contour_generator(z=self.share, line_type="Separate").lines(0.5)
        outline = "".join("M" + " ".join(f"{x + 0.5:.1f},{y + 0.5:.1f}" for x, y in line) for line in lines)
        bar = max(length for length in (1, 2, 5, 10, 20, 50, 100) if length <= max(1, self.width_mm / 4))
        return (
            f"<svg viewBox='0 0 {size} {size}' role='img' aria-label='{self.plane} slice'>"
            f"<image width='{size}' height='{size}' href='{data_address('image/png', file.getvalue())}'/>"
            f"<path class='outline' d='{outline}'/>"
            f"<path class='bar' d='M3,{size - 3}h{bar / self.width_mm * size:.1f}'/>"
            f"<text x='3' y='{size - 6}'>{bar} mm</text><text x='2' y='{size / 2 + 2}'>{plane.left}</text>"
            f"<text x='{size / 2 - 2}' y='7'>{plane.top}</text></svg>"
        )


def window_of(tiles: Iterable[Tile]) -> tuple[float, float]:
    """The values that become black and white. They include the lesion's, however small it is."""
    tiles = list(tiles)
    everywhere = np.concatenate([tile.values.ravel() for tile in tiles])
    within = np.concatenate([tile.values[tile.share > 0.5] for tile in tiles])
    ranges = [np.percentile(known, [1, 99]) for one in (everywhere, within) if len(known := one[np.isfinite(one)])]
    return (float(np.min(ranges)), float(np.max(ranges))) if ranges else (0.0, 1.0)


def data_address(kind: str, contents: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"
