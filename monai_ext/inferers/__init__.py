"""Running a network on a pair of scans, and refining its result."""

from monai_ext.inferers.pipeline import RegistrationPipeline
from monai_ext.inferers.refinement import Refinement, RefinementStage

__all__ = ["Refinement", "RefinementStage", "RegistrationPipeline"]
