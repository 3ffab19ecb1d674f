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
from monai_ext.configs import CARD_OPTIONS, check_overrides, unparsed
from monai_ext.data.listing import Entry
from monai_ext.errors import InputError, unwrap_input_error
from monai_ext.io.bundles import TRAIN, bundle_name, find_bundle, find_general, has_weights
from monai_ext.io.json_files import read_json
from monai_ext.io.tables import write_table
from monai_ext.io.writing import staged
from monai_ext.networks import RegistrationNet
from monai_ext.results.comparison import Comparison
from monai_ext.training.comparison import NEW, ScanPair, as_rows, score_bundles, validation_pairs, were_trained_on
from monai_ext.training.dictionary import DictionaryStage
from monai_ext.training.model_card import ModelCard
from monai_ext.training.plan import Plan
from monai_ext.training.processes import training_device
from monai_ext.training.run_folder import RunFolder, scans_learned_by
from monai_ext.training.stage import Machine, Stage
from monai_ext.training.survey import Survey
from monai_ext.weights import load_weights

_COMPARED_PAIRS = 10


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
        plan: any that has chosen settings of the config from the data.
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
        plan: Plan | None = None,
    ) -> None:
        self.plan = plan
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
        """Train or resume, score the result, write the bundle and return its folder.

        `config` declared this job, and goes into the bundle; by default it is the one that MONAI is running.
        """
        config = config or workflow.running_config() | workflow.as_typed(CARD_OPTIONS)
        leads = idist.get_rank() == 0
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
        survey = self.plan.survey if self.plan else Survey(*scans.values())
        card = ModelCard.of(config, self.folder.path, survey, self.bundle_root, self.start)
        count = config.get("compared_pairs", _COMPARED_PAIRS)
        if type(count) is not int or count < 0:
            raise InputError(f"--compared_pairs must be a whole number, or 0 for none, got {count!r}")
        opening = ["Found:", *(f"  {sentence}" for sentence in survey.sentences())]
        if self.plan:
            opening += ["Chosen; give any of these options to change it:"]
            opening += [f"  {line}" for line in self.plan.lines(config, read_json(self.bundle_root / TRAIN))]
            config = self.plan.settled(config)
        idist.barrier()
        with self.folder.claimed(self.bundle_root, config, scans) if leads else nullcontext():
            idist.barrier()
            if leads:
                print(*opening, sep="\n", flush=True)
            *earlier, last = self.stages
            taught = [stage.run(self.folder.work / stage.name, self.machine) for stage in earlier]
            # Without labels or earlier weights, the anatomy network has to learn from the registration.
            if self.network.anatomy is not None and (any(taught) or self.start is not None):
                self.network.anatomy.requires_grad_(False)
            last.run(self.folder.work / last.name, self.machine)
            if leads:
                with self.folder.new_bundle(self.bundle_root, config, self.network) as bundle:
                    pairs = validation_pairs(scans["validation_scans"], count)
                    comparison = self._compare(bundle, pairs, scans["training_scans"]) if pairs else None
                    card.write(bundle, comparison)
                print(f"The trained bundle is {self.folder.path}")
                if comparison:
                    print("On the validation subjects:", *comparison.table(), *comparison.advice(), sep="\n")
        return str(self.folder.path)

    def run_or_exit(self) -> None:
        """For a bundle's config; see `workflow.as_command`."""
        with workflow.as_command():
            self.run()

    def _compare(self, bundle: Path, pairs: list[ScanPair], training: list[Entry]) -> Comparison:
        origin = self.start or self.bundle_root
        name, bundles = f"the starting bundle ({bundle_name(origin)})", {"general": find_general()}
        if has_weights(origin):
            bundles[name] = origin
        was_seen = were_trained_on(pairs, scans_learned_by(origin))
        flattered = [name] if was_seen and name in bundles else []
        if were_trained_on(pairs, training) or (was_seen and self.start):
            flattered.append(NEW)
        comparison = Comparison(score_bundles(bundles | {NEW: bundle}, pairs, self.machine), NEW, flattered)
        with staged(self.folder.work / "comparison.csv") as scratch:
            write_table(scratch, as_rows(comparison, pairs))
        return comparison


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
