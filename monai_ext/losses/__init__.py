"""Registration losses with MONAI's interface."""

from monai_ext.losses.bending import BendingEnergyLoss
from monai_ext.losses.dice import WarpedDiceLoss
from monai_ext.losses.lncc import SignedLNCCLoss
from monai_ext.losses.placement import PlacementLoss
from monai_ext.losses.segmentation import SegmentationLoss

__all__ = ["BendingEnergyLoss", "PlacementLoss", "SegmentationLoss", "SignedLNCCLoss", "WarpedDiceLoss"]
