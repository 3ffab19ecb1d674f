"""Training, written once for every bundle."""

from monai_ext.training.dictionary import DictionaryStage
from monai_ext.training.job import TrainingJob, train
from monai_ext.training.optimizer import OrthogonalAdam
from monai_ext.training.pairs import PairSamples
from monai_ext.training.placement import PlacementObjective
from monai_ext.training.plan import Plan
from monai_ext.training.processes import join_processes, leave_processes
from monai_ext.training.registration import RegistrationObjective
from monai_ext.training.run_folder import RunFolder
from monai_ext.training.segmentation import PatchSamples, SegmentationObjective
from monai_ext.training.slice_augmentation import SliceAugmentation
from monai_ext.training.split import SubjectSplit
from monai_ext.training.stage import Stage
from monai_ext.training.subjects import SubjectDataset

__all__ = [
    "DictionaryStage",
    "OrthogonalAdam",
    "PairSamples",
    "PatchSamples",
    "PlacementObjective",
    "Plan",
    "RegistrationObjective",
    "RunFolder",
    "SegmentationObjective",
    "SliceAugmentation",
    "Stage",
    "SubjectDataset",
    "SubjectSplit",
    "TrainingJob",
    "join_processes",
    "leave_processes",
    "train",
]
