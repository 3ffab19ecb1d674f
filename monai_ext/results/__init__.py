"""A registration, and what is known about it: scores, verdict and uncertainty."""

from monai_ext.results.registration import Registration
from monai_ext.results.scoring import score_registration

__all__ = ["Registration", "score_registration"]
