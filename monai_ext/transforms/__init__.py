"""From two scans as they come to two tensors on one grid."""

from monai_ext.transforms.intensity import match_intensities
from monai_ext.transforms.pre_alignment import PreAlignment
from monai_ext.transforms.volume import Volume
from monai_ext.transforms.working_grid import WorkingGrid

__all__ = ["PreAlignment", "Volume", "WorkingGrid", "match_intensities"]
