"""A whole training: its stages in order, into one run folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import ignite.distributed as idist
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from monai_ext import workflow
from monai_ext.configs import check_overrides, unparsed
from monai_ext.errors import InputError, unwrap_input_error
from monai_ext.io.bundles import find_bundle
from monai_ext.networks import RegistrationNet
from monai_ext.training.dictionary import DictionaryStage
from monai_ext.training.processes import training_device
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
        self.machine = Machine(training_device(device), amp, num_workers, progress)

    def run(self, config: dict[str, Any] | None = None) -> str:
        """Train or resume, then write the bundle and return its folder.

        `config` declared this job, and goes into the bundle; by default it is the one that MONAI is running.
        """
        config, leads = config or workflow.running_config(), idist.get_rank() == 0
        if own := self.folder.own_config(self.bundle_root, config):
            print("The bundle's configs have changed; this run goes on with the settings that it began with.")
            return str(ConfigParser(deepcopy(own)).get_parsed_content("job").run(own))
        samples = self.stages[-1].samples
        if len(samples.subjects) < 2:
            raise InputError("--dataset_dir is required, with at least two scans to train on")
        scans = {
            "training_scans": [subject.entry for subject in samples.subjects],
            "validation_scans": [subject.entry for subject in samples.validation_subjects],
        }
        idist.barrier()
        with self.folder.claimed(self.bundle_root, config, scans) if leads else nullcontext():
            idist.barrier()
            *earlier, last = self.stages
            taught = [stage.run(self.folder.work / stage.name, self.machine) for stage in earlier]
            # Without labels or earlier weights, the anatomy network has to learn from the registration.
            if self.network.anatomy is not None and (any(taught) or self.start is not None):
                self.network.anatomy.requires_grad_(False)
            last.run(self.folder.work / last.name, self.machine)
            if leads:
                self.folder.write_bundle(self.bundle_root, config, self.network, self.start)
                print(f"The trained bundle is {self.folder.path}")
        return str(self.folder.path)

    def run_or_exit(self) -> None:
        """For a bundle's config; see `workflow.as_command`."""
        with workflow.as_command():
            self.run()


def train(
    bundle: str | Path,
    dataset_dir: str | Path,
    output_dir: str | Path,
    overlays: Sequence[str] = (),
    **overrides: Any,
) -> Path:
    """Do what `monai.bundle run training` does, and return the new bundle's folder.

    Args:
        bundle: the name of a shipped bundle, or a bundle's folder.
        dataset_dir: the scans; see docs/training.md.
        output_dir: the run's folder.
        overlays: further configs of the bundle, such as `"paper"`, or `"multi_gpu_train"` under `torchrun`.
        overrides: replace values of `train.json`; nested ones as in `**{"loss_weights#dice": 2}`.

    Raises:
        InputError: for data or a setting that cannot be used.
    """
    root, parser = find_bundle(bundle).resolve(), ConfigParser()
    files = [root / "configs" / f"{name.removesuffix('.json')}.json" for name in ("train", *ensure_tuple(overlays))]
    for file in files:
        if not file.is_file():
            raise InputError(f"bundle {bundle}: it has no configs/{file.name}")
    parser.read_config(files)
    folders = {"bundle_root": root, "dataset_dir": dataset_dir, "output_dir": output_dir}
    for name, value in (overrides | {name: Path(path) for name, path in folders.items()}).items():
        try:
            parser[name] = os.path.abspath(value) if isinstance(value, Path) else value
        except (LookupError, ValueError, TypeError):
            raise InputError(f"--{name}: no such setting in these configs") from None
    with unwrap_input_error():
        parser.parse()
        check_overrides(unparsed(parser), root)
        for name in ("initialize", "folder", "split", "network_def"):
            parser.get_parsed_content(name)
        parser.get_parsed_content("job").run(unparsed(parser))
        if "finalize" in parser:
            parser.get_parsed_content("finalize")
    return Path(output_dir)
