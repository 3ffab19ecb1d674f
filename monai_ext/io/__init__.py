"""Files: one module a format, and the folders that results go to."""

from monai_ext.io.displacement import Displacement
from monai_ext.io.points import read_points, write_points
from monai_ext.io.reading import read_grid, read_labels, read_scan, read_volumes

__all__ = ["Displacement", "read_grid", "read_labels", "read_points", "read_scan", "read_volumes", "write_points"]
