"""Many tasks with one loaded bundle: progress, resuming, spreading under `torchrun`, and each task's verdict."""

from monai_ext.batch.names import folder_names
from monai_ext.batch.runner import Batch
from monai_ext.batch.task import Outcome, Step, Task

__all__ = ["Batch", "Outcome", "Step", "Task", "folder_names"]
