"""The pipeline and its steps."""

from monai_ext.inferers.contrast import match_intensities
from monai_ext.inferers.finer import FinerGrid
from monai_ext.inferers.focus import OrganFocus
from monai_ext.inferers.pipeline import RegistrationPipeline
from monai_ext.inferers.pre_alignment import PreAlignment
from monai_ext.inferers.preparation import CTWindow, prepare_volume
from monai_ext.inferers.refinement import Refinement, RefinementStage
from monai_ext.inferers.restraint import Restraint
from monai_ext.inferers.steering import Steering

__all__ = [
    "CTWindow",
    "FinerGrid",
    "OrganFocus",
    "PreAlignment",
    "Refinement",
    "RefinementStage",
    "RegistrationPipeline",
    "Restraint",
    "Steering",
    "match_intensities",
    "prepare_volume",
]
