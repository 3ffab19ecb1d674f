"""Running a network on a pair of scans, and refining its result."""

from monai_ext.inferers.focus import OrganFocus
from monai_ext.inferers.pipeline import RegistrationPipeline
from monai_ext.inferers.refinement import Refinement, RefinementStage
from monai_ext.inferers.steering import Steering

__all__ = ["OrganFocus", "Refinement", "RefinementStage", "RegistrationPipeline", "Steering"]
