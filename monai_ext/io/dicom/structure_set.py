"""The structures of an RTSTRUCT or a SEG, and their voxels on any grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Grid, Scan
from monai_ext.geometry.sections import Sections, enclosing_grid, slice_spacings
from monai_ext.geometry.slices import Slices
from monai_ext.io.decoding import check_size
from monai_ext.io.label_names import LabelName
from monai_ext.io.place import Place
from monai_ext.io.segments import Segment


@dataclass(frozen=True, eq=False)
class Structure:
    """One region of interest or segment.

    Attributes:
        number: its id in a label map, from 1.
        body: its volume, unless it has none.
        marks: its points and open lines, each `(N, 3)` in LPS millimeters.
        meaning: what kind of thing it is, by DICOM keywords. None of these is about a patient.
    """

    number: int
    label: LabelName
    frame_of_reference: str = ""
    body: Sections | None = None
    marks: Sequence[np.ndarray] = ()
    meaning: Mapping[str, Any] = field(default_factory=dict)


def unnamed(number: int) -> str:
    """The name of a label that has only an id."""
    return f"Label {number}"


@dataclass(frozen=True, eq=False)
class StructureSet:
    """The structures of one file.

    Attributes:
        name: the file, for messages.
        series: the UIDs of the series that they were drawn on.
        pixels: a SEG's own pixels, as a grid that is one voxel deep.
        spacing: between its planes, if it states that.
        thickness: of its planes, for want of anything better.
    """

    name: str
    structures: list[Structure]
    series: set[str]
    pixels: Grid | None = None
    spacing: float = 0
    thickness: float = 0

    def check_belongs(self, scan: Place) -> None:
        if foreign := [one.label.name for one in self.structures if scan.is_apart_from(one.frame_of_reference)]:
            raise InputError(
                f"{self.name}: the frame of reference of {', '.join(foreign[:5])} is not that of {scan.name}, "
                "so it was drawn on another scan"
            )

    def layers(self, scan: Place | None = None, like: Grid | None = None) -> tuple[list[Scan], list[Segment]]:
        """Label maps in which each structure is whole, and where each is.

        They have the grid of the `scan` that the structures belong to. Without one they get a fine grid of their own,
        which fits the pixels of `like` if it can.
        """
        if scan:
            self.check_belongs(scan)
        elif len({one.frame_of_reference for one in self.structures if one.body} - {""}) > 1:
            raise InputError(f"{self.name}: its structures are in several frames of reference")
        bodies = self._bodies(scan, like)
        if not bodies:
            raise InputError(f"{self.name}: none of its structures has a volume")
        grid = scan.grid if scan else enclosing_grid(list(bodies.values()), like, self.pixels)
        dtype = np.min_scalar_type(max(one.number for one in self.structures))
        arrays: list[np.ndarray] = []
        segments, is_seen = [], False
        for one in self.structures:
            check_size((*grid.shape, len(arrays) + 1), self.name)
            box, mask = bodies[one].mask(grid) if one in bodies else ((slice(0),) * 3, np.zeros((0, 0, 0), bool))
            layer = next(
                (at for at, array in enumerate(arrays) if not np.logical_and(array[box], mask).any()), len(arrays)
            )
            if layer == len(arrays):
                arrays.append(np.zeros(grid.shape, dtype, order="F"))
            np.copyto(arrays[layer][box], one.number, where=mask)
            segments.append(Segment(layer, one.number, one.label))
            is_seen = is_seen or bool(mask.any())
        if scan and not is_seen:
            raise InputError(f"{self.name}: its structures lie outside {scan.name}")
        return [Scan(array, grid, self.name) for array in arrays], segments

    def _bodies(self, scan: Place | None, like: Grid | None) -> dict[Structure, Sections]:
        """With the thickness of their slabs, which no contour states."""
        bodies = {one: one.body for one in self.structures if one.body}
        sure = [self.spacing] if self.spacing else slice_spacings(list(bodies.values()))
        near = scan.grid if scan else like
        guess = self.thickness or min(
            slice_spacings(list(bodies.values()), False), default=near.spacing[2] if near else 1
        )
        bodies = {one: body.with_spacing(sure or [guess]) for one, body in bodies.items()}
        if scan and not self.spacing and (not sure or (scan.dicom and scan.dicom.file.series in self.series)):
            stacks = [scan.slices] if scan.slices else [Slices.of(scan.grid, axis) for axis in range(3)]
            for one, body in bodies.items():
                bodies[one] = next(filter(None, map(body.on_slices, stacks)), body)
        return bodies
