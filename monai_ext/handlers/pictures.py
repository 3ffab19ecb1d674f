"""Pictures of the validation in TensorBoard."""

from __future__ import annotations

from typing import Any

import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter


class TensorBoardPictures:
    """Shows the first batch's `picture`, `(B, C, I, J, K)` in [0, 1]: for each plane, its channels side by side."""

    def __init__(self, writer: SummaryWriter) -> None:
        self.writer = writer

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        if engine.state.iteration != 1:
            return
        volumes = engine.state.output["pred"]["picture"][0].float().clamp(0, 1)
        for axis, plane in enumerate(("sagittal", "coronal", "axial"), 1):
            slices = volumes.select(axis, volumes.shape[axis] // 2).transpose(1, 2).flip(1, 2)
            self.writer.add_image(plane, torch.cat(list(slices), dim=1), engine.state.epoch, dataformats="HW")
