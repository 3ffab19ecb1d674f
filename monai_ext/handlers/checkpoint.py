"""Saving a training so that it survives being killed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist
from ignite.engine import Engine, Events
from torch import Tensor, nn

from monai_ext.errors import InputError
from monai_ext.io.checkpoints import read_checkpoint, write_checkpoint


class ResumableCheckpoint:
    """After each epoch, replaces one file with the current state, the best weights so far and the history.

    MONAI's `CheckpointSaver` writes in place, so a kill can leave a damaged file, and keeps the best weights in a
    second file that can disagree with the first.

    Args:
        path: the file.
        network: whose best weights are kept.
        others: the optimizer and whatever else has a `state_dict`.
        record: gives an epoch's row of the history. The highest `score` is the best; a row need not have one.
    """

    def __init__(
        self, path: Path, network: nn.Module, others: Mapping[str, Any], record: Callable[[Engine], dict[str, float]]
    ) -> None:
        self.path = path
        self.network = network
        self.parts = {"network": network, **others}
        self.record = record
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}

    def attach(self, engine: Engine) -> None:
        """Also puts the engine and the parts back where the file left them."""
        if self.path.exists():
            stored = read_checkpoint(self.path)
            for name, part in self.parts.items():
                part.load_state_dict(stored[name])
            self.history, self.best = stored["history"], stored["best"]
            engine.state.epoch = len(self.history)
            engine.state.iteration = len(self.history) * (engine.state.epoch_length or 0)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        weights = {name: value.detach().cpu().clone() for name, value in self.network.state_dict().items()}
        if not all(value.isfinite().all() for value in weights.values()):
            raise InputError(f"training stopped: the weights are not finite; {self.path} holds the last good epoch")
        row = self.record(engine)
        if "score" in row and not any(earlier.get("score", -1e9) > row["score"] for earlier in self.history):
            self.best = weights
        self.history.append(row)
        if idist.get_rank() == 0:
            states = {name: part.state_dict() for name, part in self.parts.items()}
            write_checkpoint(self.path, {**states, "best": self.best, "history": self.history})
