"""Registration losses with MONAI's interface."""

from monai_ext.losses.bending import BendingEnergyLoss
from monai_ext.losses.lncc import SignedLNCCLoss

__all__ = ["BendingEnergyLoss", "SignedLNCCLoss"]
