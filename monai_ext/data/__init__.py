"""Files and physical space. Every affine here takes voxel indices to RAS millimeters."""

from monai_ext.data.grid import Grid
from monai_ext.data.landmarks import read_landmarks, read_points, write_points
from monai_ext.data.reading import read_grid, read_labels, read_scan, read_volumes
from monai_ext.data.scan import Scan

__all__ = [
    "Grid",
    "Scan",
    "read_grid",
    "read_labels",
    "read_landmarks",
    "read_points",
    "read_scan",
    "read_volumes",
    "write_points",
]
