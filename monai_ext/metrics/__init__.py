"""Measures of how well a registration went."""

from monai_ext.metrics.comparison import paired_tests, subject_interval, wasserstein2
from monai_ext.metrics.cumulative import DeformationMetric, LandmarkErrorMetric
from monai_ext.metrics.deformation import deformation_metrics, hessian_norm
from monai_ext.metrics.overlap import overlap_metrics
from monai_ext.metrics.similarity import similarity_metrics

__all__ = [
    "DeformationMetric",
    "LandmarkErrorMetric",
    "deformation_metrics",
    "hessian_norm",
    "overlap_metrics",
    "paired_tests",
    "similarity_metrics",
    "subject_interval",
    "wasserstein2",
]
