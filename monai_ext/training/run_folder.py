"""The folder of one training run, which becomes a bundle."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from monai_ext.bundle_files import FORMAT_VERSION, INFERENCE, METADATA, TRAIN, WEIGHTS, read_json, write_json
from monai_ext.data.writing import remove_leftovers, staged
from monai_ext.errors import InputError
from monai_ext.weights import write_checkpoint

_FREE_ON_RESUME = ("bundle_root", "output_dir", "device", "num_workers", "progress", "initialize", "finalize")
_NOT_KEPT = ("bundle_root", "output_dir", "dataset_dir", "device", "finetune", "initialize", "finalize")


class RunFolder:
    """`training/` holds what a run needs to resume, and names its data; the rest is a bundle that can be passed on."""

    def __init__(self, path: str | Path | None) -> None:
        if not isinstance(path, (str, Path)) or path == "":
            raise InputError(f"--output_dir must be a folder, got {path!r}; put ./ before a name that is a number")
        self.path = Path(path)
        self.work = self.path / "training"
        self._settings = self.work / "settings.json"
        if (self.path / WEIGHTS).exists():
            raise InputError(f"{path}: it holds a finished run; choose another --output_dir, and --finetune {path}")
        if self.path.is_file() or (not self.work.is_dir() and any(self.path.glob("[!.]*"))):
            raise InputError(f"{path}: it is not empty; choose another --output_dir")

    @contextmanager
    def claimed(self, config: dict[str, Any], scans: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for a new run, or for the rest of one that had the same settings and scans."""
        settings = {key: value for key, value in config.items() if key not in (*_FREE_ON_RESUME, "dataset_dir")}
        settings = json.loads(json.dumps(settings | scans, default=str))
        with staged(self.work):
            lock = FileLock(self.work / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{self.path}: another process is training into it") from None
        try:
            if self._settings.exists() and any(self.work.glob("*/checkpoint.pt")):
                earlier = read_json(self._settings)
                changed = sorted(key for key in settings | earlier if settings.get(key) != earlier.get(key))
                if changed:
                    raise InputError(
                        f"{self.path}: it holds an unfinished run with other values of {', '.join(changed)}; "
                        "repeat that run's command to resume it, or choose another --output_dir"
                    )
            for folder in (self.path, self.work, *self.path.glob("[!.]*/"), *self.work.glob("[!.]*/")):
                remove_leftovers(folder)
            _write_json(self._settings, settings)
            yield
        finally:
            lock.release()

    def write_bundle(self, source: Path, config: dict[str, Any], inference: dict[str, Any], network: nn.Module) -> None:
        """Copy the `source` bundle with this run's configs. The weights come last, and mark the run as finished."""
        for name in (Path("LICENSE"), *(path.relative_to(source) for path in source.glob("configs/*.*"))):
            if (source / name).is_file():
                with staged((self.path / name).parent) as scratch:
                    shutil.copyfile(source / name, scratch / name.name)
        original = read_json(source / TRAIN)
        kept = {key: value for key, value in config.items() if key not in _NOT_KEPT or key in original}
        _write_json(self.path / TRAIN, kept | {k: original[k] for k in _NOT_KEPT if k in original})
        _write_json(self.path / INFERENCE, inference)

        metadata = read_json(source / METADATA)
        origin = f"Trained on its user's data with the configs of the {metadata['name']} bundle."
        metadata = {key: value for key, value in metadata.items() if key not in ("data_source", "eval_metrics")}
        metadata |= {
            "description": origin,
            "changelog": {metadata["version"]: origin},
            "monai_ext_format": FORMAT_VERSION,
        }
        _write_json(self.path / METADATA, metadata)
        write_checkpoint(self.path / WEIGHTS, {name: value.cpu() for name, value in network.state_dict().items()})

    def inherit_terms(self, bundle: Path) -> None:
        """Weights that began as another bundle's remain under the terms of that bundle's data."""
        if (terms := bundle / "docs/data_license.txt").is_file():
            with staged(self.path / "docs") as scratch:
                shutil.copyfile(terms, scratch / terms.name)


def _write_json(path: Path, contents: Any) -> None:
    with staged(path.parent) as scratch:
        write_json(scratch / path.name, contents)
