"""Judging a registration without any truth."""

from monai_ext.quality.organs import is_recognized
from monai_ext.quality.pair import WarpedPair
from monai_ext.quality.uncertainty import error_map
from monai_ext.quality.verdict import find_doubts

__all__ = ["WarpedPair", "error_map", "find_doubts", "is_recognized"]
