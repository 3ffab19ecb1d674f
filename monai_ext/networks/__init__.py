"""Registration networks, and their parts as exchangeable modules."""

from monai_ext.networks.base import RegistrationNet
from monai_ext.networks.collaborative import CollaborativeDictionary
from monai_ext.networks.contrast import ContrastGate
from monai_ext.networks.cost_volume import CostVolume
from monai_ext.networks.features import (
    ConcatFeatures,
    GradientFeatures,
    IntensityFeatures,
    LocalContrastFeatures,
    MINDFeatures,
)
from monai_ext.networks.foerstner import FoerstnerPoints
from monai_ext.networks.graph import GraphRegNet
from monai_ext.networks.hico import HiCoNet
from monai_ext.networks.interpolation import KernelInterpolation
from monai_ext.networks.mean_field import MeanFieldMRF
from monai_ext.networks.points import DrivingPoints, GridPoints
from monai_ext.networks.predictor import DrivingPointsPredictor
from monai_ext.networks.probabilistic import MatchingLevel, ProbabilisticRegistrationNet
from monai_ext.networks.quantizer import VectorQuantizer
from monai_ext.networks.regression import RegressionRegistrationNet, VoxelMorphBaseline
from monai_ext.networks.slice_unet import SliceUNet
from monai_ext.networks.spread import SpreadPoints
from monai_ext.networks.unet import UNetFeatures

__all__ = [
    "CollaborativeDictionary",
    "ConcatFeatures",
    "ContrastGate",
    "CostVolume",
    "DrivingPoints",
    "DrivingPointsPredictor",
    "FoerstnerPoints",
    "GradientFeatures",
    "GraphRegNet",
    "GridPoints",
    "HiCoNet",
    "IntensityFeatures",
    "KernelInterpolation",
    "LocalContrastFeatures",
    "MINDFeatures",
    "MatchingLevel",
    "MeanFieldMRF",
    "ProbabilisticRegistrationNet",
    "RegistrationNet",
    "RegressionRegistrationNet",
    "SliceUNet",
    "SpreadPoints",
    "UNetFeatures",
    "VectorQuantizer",
    "VoxelMorphBaseline",
]
