"""The five steps of probabilistic registration as exchangeable modules, and the network that chains them."""

from monai_ext.networks.contrast import ContrastGate
from monai_ext.networks.cost_volume import CostVolume
from monai_ext.networks.features import ConcatFeatures, GradientFeatures, IntensityFeatures, MINDFeatures
from monai_ext.networks.interpolation import KernelInterpolation
from monai_ext.networks.mean_field import MeanFieldMRF
from monai_ext.networks.points import DrivingPoints, GridPoints
from monai_ext.networks.probabilistic import MatchingLevel, ProbabilisticRegistrationNet

__all__ = [
    "ConcatFeatures",
    "ContrastGate",
    "CostVolume",
    "DrivingPoints",
    "GradientFeatures",
    "GridPoints",
    "IntensityFeatures",
    "KernelInterpolation",
    "MINDFeatures",
    "MatchingLevel",
    "MeanFieldMRF",
    "ProbabilisticRegistrationNet",
]
