"""A whole training: its stages in order, into one run folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import ignite.distributed as idist
import torch

from monai_ext import workflow
from monai_ext.bundle_files import find_bundle
from monai_ext.errors import InputError, exit_on_input_error
from monai_ext.fields.device import choose_device
from monai_ext.networks import RegistrationNet
from monai_ext.training.dictionary import DictionaryStage
from monai_ext.training.run_folder import RunFolder
from monai_ext.training.stage import Machine, Stage
from monai_ext.weights import load_weights


class TrainingJob:
    """What `monai.bundle run training` does.

    Args:
        network: all that is learned; its weights become the new bundle's.
        stages: in order. The last trains the registration. `None` is skipped.
        folder: where everything is written.
        bundle_root: the bundle whose configs are running.
        finetune: start from the weights of this bundle, or with `True` from those of `bundle_root`.
        device: by default CUDA if there is one.
        amp: use mixed precision where the hardware has it.
        num_workers: processes that prepare samples; by default they follow the number of cores.
        progress: show a bar, and a line for each epoch.
    """

    def __init__(
        self,
        network: RegistrationNet,
        stages: Sequence[Stage | DictionaryStage | None],
        folder: RunFolder,
        bundle_root: str,
        finetune: bool | str = False,
        device: str | None = None,
        amp: bool = True,
        num_workers: int | None = None,
        progress: bool = True,
    ) -> None:
        self.network = network
        self.stages = [stage for stage in stages if stage is not None]
        self.folder = folder
        self.bundle_root = Path(bundle_root)
        self.start = self.bundle_root if finetune is True else find_bundle(str(finetune)) if finetune else None
        if self.start is not None:
            load_weights(network, self.start)
        if num_workers is None:
            num_workers = min(8, (os.cpu_count() or 1) // 2 // idist.get_nproc_per_node())
        self.machine = Machine(choose_device(device), amp, num_workers, progress)

    def run(self) -> str:
        """Train or resume, then write the bundle and return its folder."""
        config, leads = workflow.running_config(), idist.get_rank() == 0
        samples = self.stages[-1].samples
        if len(samples.subjects) < 2:
            raise InputError("--dataset_dir is required, with at least two scans to train on")
        scans = {
            "training_scans": [subject.entry for subject in samples.subjects],
            "validation_scans": [subject.entry for subject in samples.validation_subjects],
        }
        idist.barrier()
        with self.folder.claimed(config, scans) if leads else nullcontext():
            idist.barrier()
            *earlier, last = self.stages
            taught = [stage.run(self.folder.work / stage.name, self.machine) for stage in earlier]
            # Without labels or earlier weights, the anatomy network has to learn from the registration.
            if self.network.anatomy is not None and (any(taught) or self.start is not None):
                self.network.anatomy.requires_grad_(False)
            last.run(self.folder.work / last.name, self.machine)
            if leads:
                if self.start is not None:
                    self.folder.inherit_terms(self.start)
                inference = workflow.inference_config(self.bundle_root)
                self.folder.write_bundle(self.bundle_root, config, inference, self.network)
                print(f"The trained bundle is {self.folder.path}")
        return str(self.folder.path)

    def run_or_exit(self) -> None:
        """As `run`, for a bundle's config: bad input ends the process with a message instead of a traceback."""
        with exit_on_input_error():
            self.run()


def join_processes(device: str | None = None) -> None:
    """Join the other processes that `torchrun` started, each on its own GPU if there are any."""
    with exit_on_input_error():
        if "LOCAL_RANK" not in os.environ:
            raise InputError("multi_gpu_train.json has to be run by torchrun")
        on_cuda = choose_device(device).type == "cuda"
    if on_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl" if on_cuda else "gloo")
