"""Physical space: grids, images on them, and transforms. Every matrix here is in RAS millimeters."""

from monai_ext.geometry.grid import RAS_TO_LPS, Grid
from monai_ext.geometry.scan import Scan
from monai_ext.geometry.transform import SpatialTransform
from monai_ext.geometry.volume import Volume
from monai_ext.geometry.working_grid import WorkingGrid

__all__ = ["RAS_TO_LPS", "Grid", "Scan", "SpatialTransform", "Volume", "WorkingGrid"]
