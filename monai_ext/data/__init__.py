"""Files and physical space. Every affine here takes voxel indices to RAS millimeters."""

from monai_ext.data.grid import Grid
from monai_ext.data.landmarks import read_landmarks
from monai_ext.data.reading import read_labels, read_scan
from monai_ext.data.scan import Scan

__all__ = ["Grid", "Scan", "read_labels", "read_landmarks", "read_scan"]
