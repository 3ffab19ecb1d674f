"""Handlers for MONAI's training engines."""

from monai_ext.handlers.checkpoint import ResumableCheckpoint
from monai_ext.handlers.pictures import TensorBoardPictures

__all__ = ["ResumableCheckpoint", "TensorBoardPictures"]
