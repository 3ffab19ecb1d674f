"""Measures of how well a registration went."""

from monai_ext.metrics.deformation import deformation_metrics
from monai_ext.metrics.overlap import overlap_metrics
from monai_ext.metrics.similarity import similarity_metrics

__all__ = ["deformation_metrics", "overlap_metrics", "similarity_metrics"]
