"""The folder of one training run, which becomes a bundle."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from monai_ext.configs import RUN_OPTIONS, inference_with, unparsed
from monai_ext.data.listing import Entry
from monai_ext.errors import InputError
from monai_ext.io.bundles import CARD, INFERENCE, LABEL_TRAIN, METADATA, TERMS, TRAIN, WEIGHTS
from monai_ext.io.checkpoints import write_checkpoint
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.output_folder import OutputFolder
from monai_ext.io.writing import SCRATCH_PREFIX, staged

_FREE_ON_RESUME = ("bundle_root", "output_dir", "device", "num_workers", "progress", "initialize", "finalize")
_BLANK = {
    "bundle_root": "$monai_ext.workflow.bundle_root()",
    "finetune": False,
    **dict.fromkeys(("dataset_dir", "output_dir", "device", "fixed", "moving")),
}
"""What a config says in place of the user's files and machine."""
_REFERENCES = {
    "folder#path": "@output_dir",
    "split#dataset_dir": "@dataset_dir",
    "job#finetune": "@finetune",
    "train#dataset#data": "$@split.training",
    "validate#dataset#data": "$@split.validation",
}
"""The same, for places where a user may have written a path over a reference."""
_NOT_KEPT = (*RUN_OPTIONS, *_REFERENCES, "initialize", "finalize", "train#handlers")
_USUAL_CONFIGS = ("evaluate.json", "multi_gpu_train.json", "paper.json", "logging.conf")
_SETTINGS = Path("training", "settings.json")
_SCANS = ("training_scans", "validation_scans")
_RECIPE = "bundle_configs_sha256"


class RunFolder:
    """`training/` holds what a run needs to resume, and names its data; the rest is a bundle that can be passed on."""

    def __init__(self, path: str | Path | None) -> None:
        if not isinstance(path, (str, Path)) or path == "":
            raise InputError(f"--output_dir must be a folder, got {path!r}; put ./ before a name that is a number")
        self.path = Path(path)
        self.work = self.path / "training"
        self._settings = self.path / _SETTINGS
        self._output = OutputFolder(path, "bundle", [WEIGHTS.as_posix()])
        self._check_unfinished()

    @contextmanager
    def claimed(self, source: Path, config: dict[str, Any], scans: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for a run of the `source` bundle: a new one, or one that had these settings and scans."""
        settings, recipe = _settings_of(config | scans), _recipe(source)
        with self._output.claimed([]):
            self._check_unfinished()
            if earlier := self._started_with():
                recipe = earlier.pop(_RECIPE, None)
                self._check_same(settings, earlier)
            self._set_unlisted_bundle_aside(source)
            self._output.check(name.as_posix() for name in (*_copied(source), TERMS, CARD))
            for scratch in self.work.glob(f"**/{SCRATCH_PREFIX}*"):
                shutil.rmtree(scratch, ignore_errors=True)
            write_json(self._settings, settings | {_RECIPE: recipe})
            yield

    def own_config(self, source: Path, config: dict[str, Any]) -> dict[str, Any] | None:
        """The config that an unfinished run began with, if the `source` bundle's files have changed since.

        `config` is the one that resumes it. A value that the user has changed in it is refused, as always.
        """
        earlier, settings = self._started_with(), _settings_of(config)
        if not earlier or earlier.pop(_RECIPE, None) == _recipe(source):
            return None
        own = {key: value for key, value in earlier.items() if key not in _SCANS}
        declared = [read_json(file) for file in source.glob("configs/*.json")]
        overridden = (
            key
            for key, value in settings.items()
            if not isinstance(value, dict) and all(file.get(key, ...) != value for file in declared)
        )
        if own == settings or any(own.get(key) != settings[key] for key in overridden):
            return None
        return own | {key: value for key, value in config.items() if key not in settings}

    @contextmanager
    def new_bundle(self, source: Path, config: dict[str, Any], network: nn.Module) -> Iterator[Path]:
        """Yield a copy of the `source` bundle with this run's configs and weights. It arrives when the block ends."""
        scans = {Path(scan["image"]).name for key in _SCANS for scan in self._earlier_settings()[key]}
        own = {TRAIN: _without_data(config, read_json(source / TRAIN)), INFERENCE: inference_with(source, config)}
        with self._output.replacing() as scratch:
            for name in _copied(source):
                if name in own or (name.name in _USUAL_CONFIGS and name.suffix == ".json"):
                    write_json(scratch / name, _blanked(own.get(name) or read_json(source / name)))
                elif not _is_private(source / name, scans):
                    with staged(scratch / name) as copy:
                        shutil.copyfile(source / name, copy)
            write_checkpoint(scratch / WEIGHTS, {name: value.cpu() for name, value in network.state_dict().items()})
            yield scratch

    def _check_unfinished(self) -> None:
        if (self.path / WEIGHTS).exists():
            raise InputError(
                f"{self.path}: it holds a finished run; choose another --output_dir, and --finetune {self.path}"
            )
        if self.path.is_file():
            raise InputError(f"{self.path}: the output folder is a file")
        if not self._earlier_settings():
            for found in (*(one for one in self.path.glob("[!.]*") if one != self.work), *self.work.glob("[!.]*")):
                raise InputError(f"{self.path}: it is not empty, but holds {found}; choose another --output_dir")

    def _started_with(self) -> dict[str, Any]:
        earlier = self._earlier_settings()
        return earlier if earlier.get(_SCANS[0]) and any(self.work.glob("*/checkpoint.pt")) else {}

    def _earlier_settings(self) -> dict[str, Any]:
        with suppress(InputError):
            if isinstance(settings := read_json(self._settings), dict) and _SCANS[0] in settings:
                return settings
        return {}

    def _check_same(self, settings: dict[str, Any], earlier: dict[str, Any]) -> None:
        def identity(key: str, values: dict[str, Any]) -> Any:
            if key not in _SCANS:
                return values.get(key)
            return [[scan.get(part) for part in ("image", "label", "patient", "partners")] for scan in values[key]]

        if changed := sorted(key for key in settings | earlier if identity(key, settings) != identity(key, earlier)):
            raise InputError(
                f"{self.path}: it holds an unfinished run with other values of {', '.join(changed)}; "
                "repeat that run's command to resume it, or choose another --output_dir"
            )

    def _set_unlisted_bundle_aside(self, source: Path) -> None:
        """Release 0.2, whose lock was here, could be killed between its last stage and the last file of its bundle."""
        if (self.work / "registration/history.csv").exists() and (self.work / ".lock").exists():
            for name in (*_copied(source), TERMS, CARD):
                if (self.path / name).exists():
                    os.renames(self.path / name, self.work / "unfinished_bundle" / name)
        (self.work / ".lock").unlink(missing_ok=True)


def scans_learned_by(bundle: Path) -> list[Entry]:
    """As far as the runs in its folder still tell; MONAI Label keeps its own in `runs/`."""
    scans = []
    for file in (bundle / _SETTINGS, *bundle.glob(f"runs/*/{_SETTINGS.as_posix()}")):
        with suppress(InputError):
            scans += [Entry(image=scan["image"]) for scan in read_json(file).get(_SCANS[0], [])]
    return scans


def _settings_of(config: dict[str, Any]) -> dict[str, Any]:
    settings = {
        key: value for key, value in config.items() if key not in (*_FREE_ON_RESUME, *RUN_OPTIONS, "dataset_dir")
    }
    return dict(json.loads(json.dumps(settings, default=str)))


def _recipe(source: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(source.glob("configs/*.json")))).hexdigest()


def _copied(source: Path) -> list[Path]:
    names = (path.relative_to(source) for path in (*source.glob("LICENSE"), *source.glob("configs/*.*")))
    return [name for name in names if (source / name).is_file() and name != LABEL_TRAIN]


def _without_data(config: dict[str, Any], original: dict[str, Any]) -> dict[str, Any]:
    """This run's config, with the `original` values wherever it names the user's files or machine."""
    kept = ConfigParser(
        deepcopy({key: value for key, value in config.items() if key not in _NOT_KEPT or key in original})
    )
    source = ConfigParser(original)
    kept.update({key: source[key] for key in _NOT_KEPT if key in source})
    for key, reference in _REFERENCES.items():
        if key in kept and kept[key] and not str(kept[key]).startswith(("@", "$@")):
            kept[key] = reference
    return unparsed(kept)


def _blanked(config: dict[str, Any]) -> dict[str, Any]:
    return config | {key: value for key, value in _BLANK.items() if key in config and config[key] != "."}


def _is_private(file: Path, scans: Collection[str]) -> bool:
    """A further file in `configs/` may be a list of the scans, or an overlay that says where they are."""
    if file.name in (*_USUAL_CONFIGS, METADATA.name, "LICENSE"):
        return False
    text = file.read_text("utf-8", "replace")
    return any(word in text for word in (*scans, "dataset_dir", "output_dir", '"finetune"'))
