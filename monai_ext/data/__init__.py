"""Cohorts: listing, pairing and simulating scans."""

from monai_ext.data.augmentation import Augmentation
from monai_ext.data.pair import PairInputs
from monai_ext.data.visit import VisitMotion
from monai_ext.io import read_points, read_scan, write_points

__all__ = ["Augmentation", "PairInputs", "VisitMotion", "read_points", "read_scan", "write_points"]
