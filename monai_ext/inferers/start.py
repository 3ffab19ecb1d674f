"""A transform of the user's to start from."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import clamp_inside, map_vectors, sample
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan, SpatialTransform
from monai_ext.io import Displacement


@dataclass(frozen=True, eq=False)
class Start:
    """Its affine part, `matrix`, takes the place of the pre-alignment, and any field that of the network."""

    transform: SpatialTransform
    matrix: np.ndarray

    @classmethod
    def read(cls, source: Any, fixed: Scan, moving: Scan) -> Start:
        """`source` is a file, a `Displacement`, a `Registration`, or a 4x4 matrix in LPS millimeters."""
        name, source = "the initial transform", getattr(source, "displacement", source)
        if isinstance(source, (str, os.PathLike)):
            name, source = str(source), Displacement.read_as_stored(Path(source), fixed.grid)
        elif not isinstance(source, SpatialTransform):
            matrix = np.array(source, float)
            if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
                raise InputError(f"{name}: expected a file, a Displacement or an invertible 4x4 matrix")
            source = SpatialTransform(matrix=RAS_TO_LPS @ matrix @ RAS_TO_LPS)
        if source.vectors is not None and not source.fixed_grid.overlaps(fixed.grid):
            raise InputError(f"{name}: its field lies outside {fixed.name}; is the direction right?")
        source = source.simplified()
        start = cls(source, source.nearest_affine().matrix)
        if not fixed.grid.moved(start.matrix).overlaps(moving.grid):
            raise InputError(f"{name}: it takes {fixed.name} outside {moving.name}; is the direction right?")
        return start

    def deformation(self, grid: Grid) -> Tensor:
        """Return `(1, 3, *grid.shape)` in its voxels: what comes before `matrix`. The field's edge continues."""
        own = self.transform.fixed_grid
        places = clamp_inside(grid.positions_in(own), own.shape)
        back = places.new_tensor(own.moved(np.linalg.inv(self.matrix)).index_map(own))
        reached = map_vectors(back, places + sample(self.transform.field, places)) + back[:3, 3, None, None, None]
        return map_vectors(places.new_tensor(own.index_map(grid)), reached - places)
