"""One stage of a training, on MONAI's engines and handlers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar
from ignite.metrics import Average
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from monai.handlers import LrScheduleHandler, TensorBoardStatsHandler, ValidationHandler
from monai.inferers import Inferer, SimpleInferer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from monai_ext.errors import InputError
from monai_ext.fields.device import has_bfloat16, mixed_precision
from monai_ext.handlers import ResumableCheckpoint, TensorBoardPictures
from monai_ext.io.tables import write_table
from monai_ext.io.writing import staged
from monai_ext.training.optimizer import OrthogonalAdam
from monai_ext.training.samples import Sample, Samples


@dataclass(frozen=True)
class Machine:
    """How a training runs, as opposed to what it learns."""

    device: torch.device
    amp: bool = True
    num_workers: int = 0
    progress: bool = True


@dataclass(eq=False)
class Stage:
    """Trains one objective, validating as it goes, and ends with the weights that scored best.

    Attributes:
        name: of its folder in a run.
        objective: from a batch to named scalars, with the `loss`; in evaluation mode also `score` and `picture`.
        samples: what it learns from.
        max_epochs: how many epochs; each ends with a checkpoint.
        steps_per_epoch: how many batches each process takes in an epoch.
        batch_size: for each process.
        optimizer: makes one from the parameters and `lr`.
        learning_rate: at its peak.
        decay: the share of the steps over which the rate falls to 0 at the end; with 0 it is constant throughout.
        val_interval: epochs between validations; the last epoch always has one.
        score_training: also score the training subjects, which shows overfitting.
        inferer: calls the objective.
        handlers: further handlers for the trainer.
    """

    name: str
    objective: nn.Module
    samples: Samples
    max_epochs: int
    steps_per_epoch: int = 100
    batch_size: int = 1
    optimizer: Callable[..., torch.optim.Optimizer] = OrthogonalAdam
    learning_rate: float = 1e-3
    decay: float = 0.7
    val_interval: int = 1
    score_training: bool = False
    inferer: Inferer = field(default_factory=SimpleInferer)
    handlers: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for name in ("max_epochs", "steps_per_epoch", "batch_size", "val_interval"):
            if type(getattr(self, name)) is not int or getattr(self, name) < 1:
                raise InputError(f"{name} must be a whole number above 0, got {getattr(self, name)!r}")

    def run(self, folder: Path, machine: Machine) -> bool:
        """Train, or go on from the checkpoint in `folder`. Return whether there was anything to train."""
        parameters = [part for part in self.objective.to(machine.device).parameters() if part.requires_grad]
        if not parameters or not self.samples.subjects:
            return False
        optimizer = self.optimizer(parameters, lr=self.learning_rate)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._rate_share(step))
        trainer = self._trainer(optimizer, machine)
        scored = {"score": self.samples.validation_subjects}
        if self.score_training:
            scored["training_score"] = self.samples.subjects
        evaluators = {name: self._evaluator(self.samples.unaugmented(who), machine) for name, who in scored.items()}
        for evaluator in evaluators.values():
            validation = ValidationHandler(1, evaluator)
            trainer.add_event_handler(Events.EPOCH_COMPLETED(lambda _, epoch: self._validates(epoch)), validation)

        def record(engine: Engine) -> dict[str, float]:
            if self._validates(engine.state.epoch):
                engine.state.metrics.update({name: one.state.metrics["score"] for name, one in evaluators.items()})
            return {"epoch": engine.state.epoch, **engine.state.metrics}

        parts = {"optimizer": optimizer, "schedule": schedule}
        checkpoint = ResumableCheckpoint(folder / "checkpoint.pt", self.objective, parts, record)
        stepper = LrScheduleHandler(schedule, print_lr=False, epoch_level=False)  # type: ignore[arg-type]
        handlers: list[Any] = [stepper, checkpoint, *self.handlers]
        for handler in handlers:
            handler.attach(trainer)
        if trainer.state.epoch < self.max_epochs:
            with ExitStack() as stack:
                if idist.get_rank() == 0:
                    writer = stack.enter_context(SummaryWriter(str(folder), purge_step=trainer.state.epoch + 1))
                    self._report(trainer, evaluators["score"], writer, machine.progress)
                trainer.run()
        self.objective.load_state_dict(checkpoint.best)
        if idist.get_rank() == 0:
            with staged(folder / "history.csv") as scratch:
                write_table(scratch, checkpoint.history)
        return True

    def _validates(self, epoch: int) -> bool:
        return epoch % self.val_interval == 0 or epoch == self.max_epochs

    def _rate_share(self, step: int) -> float:
        steps = self.max_epochs * self.steps_per_epoch
        return min((step + 1) / min(20, steps), 1, (steps - step) / (self.decay * steps)) if self.decay else 1

    def _trainer(self, optimizer: torch.optim.Optimizer, machine: Machine) -> SupervisedTrainer:
        numbers = _SampleNumbers(self.steps_per_epoch * self.batch_size, lambda: trainer.state.iteration // length)
        length = self.steps_per_epoch
        network = self.objective
        if idist.get_world_size() > 1:
            network = DistributedDataParallel(network, find_unused_parameters=True)
        is_held = self.samples.hold_on(machine.device)
        workers = 0 if is_held else machine.num_workers
        trainer: SupervisedTrainer = SupervisedTrainer(
            machine.device,
            self.max_epochs,
            DataLoader(
                self.samples,  # type: ignore[arg-type]
                self.batch_size,
                sampler=numbers,
                num_workers=workers,
                persistent_workers=workers > 0,
                pin_memory=machine.device.type == "cuda" and not is_held,
            ),
            network,
            optimizer,
            loss_function=lambda results, _: results["loss"],
            **self._engine_options(machine),
        )
        totals: dict[str, float] = {}

        @trainer.on(Events.EPOCH_STARTED)
        def reseed() -> None:
            torch.manual_seed(self.samples.seed + trainer.state.epoch)
            totals.clear()

        @trainer.on(IterationEvents.LOSS_COMPLETED)
        def average_the_terms() -> None:
            terms = trainer.state.output["pred"]
            means = idist.all_reduce(torch.stack(list(terms.values())).detach().float()) / idist.get_world_size()
            for name, value in zip(terms, means.tolist(), strict=True):  # type: ignore[union-attr]
                totals[name] = totals.get(name, 0) + value / length
            if not math.isfinite(totals["loss"]):
                where = f"stage {self.name}, epoch {trainer.state.epoch}"
                raise InputError(f"training stopped: the loss is not finite in {where}; try a lower learning rate")
            trainer.state.metrics = dict(totals)

        return trainer

    def _evaluator(self, samples: list[Sample], machine: Machine) -> SupervisedEvaluator:
        return SupervisedEvaluator(
            machine.device,
            DataLoader(samples),  # type: ignore[arg-type]
            self.objective,
            key_val_metric={"score": Average(lambda output: float(output["pred"]["score"]))},
            **self._engine_options(machine),
        )

    def _engine_options(self, machine: Machine) -> dict[str, Any]:
        def prepare(batch: dict[str, Tensor], *_: Any) -> tuple[dict[str, Tensor], None]:
            return {name: value.to(machine.device, non_blocking=True) for name, value in batch.items()}, None

        def infer(batch: dict[str, Tensor], network: nn.Module) -> Any:
            with mixed_precision(machine.device, machine.amp):
                return self.inferer(batch, network)  # type: ignore[arg-type]

        # Older cards lack bfloat16, and get MONAI's float16 with loss scaling.
        if machine.amp and machine.device.type == "cuda" and not has_bfloat16(machine.device):
            return {"prepare_batch": prepare, "inferer": self.inferer, "amp": True, "decollate": False}
        return {"prepare_batch": prepare, "inferer": infer, "decollate": False}

    def _report(self, trainer: Engine, evaluator: Engine, writer: SummaryWriter, progress: bool) -> None:
        TensorBoardStatsHandler(writer, iteration_log=False).attach(trainer)
        TensorBoardPictures(writer).attach(evaluator)
        if not progress:
            return
        bar = ProgressBar(desc=self.name, disable=None)
        bar.attach(trainer)

        @trainer.on(Events.EPOCH_COMPLETED)
        def print_epoch() -> None:
            values = ", ".join(f"{name} {value:.4f}" for name, value in trainer.state.metrics.items())
            print(f"{self.name}, epoch {trainer.state.epoch} of {self.max_epochs}: {values}", flush=True)


class _SampleNumbers:
    """This process's share of the sample numbers of whichever epoch comes next."""

    def __init__(self, count: int, epochs_done: Callable[[], int]) -> None:
        self.count = count
        self.epochs_done = epochs_done

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        first = (self.epochs_done() * idist.get_world_size() + idist.get_rank()) * self.count
        return iter(range(first, first + self.count))
