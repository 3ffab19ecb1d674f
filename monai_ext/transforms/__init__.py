"""MONAI transforms, and the classes that configure them."""

from monai_ext.data import Augmentation, VisitMotion
from monai_ext.geometry import Volume, WorkingGrid
from monai_ext.inferers import PreAlignment, match_intensities
from monai_ext.transforms.features import MIND, Foerstner, Foerstnerd, MINDd
from monai_ext.transforms.follow_up import RandFollowUp, RandFollowUpd
from monai_ext.transforms.registering import PreAlign, PreAlignd, Register, Registerd
from monai_ext.transforms.warping import ApplyField, ApplyFieldd, SaveField, SaveFieldd

__all__ = [
    "MIND",
    "ApplyField",
    "ApplyFieldd",
    "Augmentation",
    "Foerstner",
    "Foerstnerd",
    "MINDd",
    "PreAlign",
    "PreAlignd",
    "PreAlignment",
    "RandFollowUp",
    "RandFollowUpd",
    "Register",
    "Registerd",
    "SaveField",
    "SaveFieldd",
    "VisitMotion",
    "Volume",
    "WorkingGrid",
    "match_intensities",
]
