"""Training in the processes that `torchrun` starts. MONAI Label has each of these called twice."""

from __future__ import annotations

import os

import torch

from monai_ext import workflow
from monai_ext.errors import InputError
from monai_ext.fields.device import choose_device, own_device


def join_processes(device: str | None = None) -> None:
    """Join the other processes, each on its own GPU if there are any."""
    with workflow.as_command():
        if "LOCAL_RANK" not in os.environ:
            raise InputError("multi_gpu_train.json has to be run by torchrun")
        own = own_device(device)
    if own.type == "cuda":
        torch.cuda.set_device(own)
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl" if own.type == "cuda" else "gloo")


def leave_processes() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def training_device(name: str | None) -> torch.device:
    """Among several processes, a request for any GPU is one for this process's own."""
    return own_device(name) if torch.distributed.is_initialized() else choose_device(name)
