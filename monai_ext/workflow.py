"""What a bundle's config needs to know about the `monai.bundle` command that is running it.

MONAI tells a config neither where it lies nor what was overridden, so the running workflow is found on the call stack.
"""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from pydoc import locate
from typing import Any

from monai.bundle import ConfigWorkflow

from monai_ext.bundle_files import INFERENCE, read_json
from monai_ext.errors import InputError, exit_on_input_error

_PER_COMMAND = {"bundle_root", "device", "progress", "dataset_dir", "output_dir", "job"}
_ENTRY_POINTS = {"imports", "initialize", "run", "training", "inference", "evaluation", "finalize"}


def bundle_root() -> str:
    """The folder of the bundle whose config is running, so that a copy never uses the original's weights."""
    folder = _running_workflow().config_root_path.resolve()
    return str(folder.parent if folder.name == "configs" else folder)


def running_config() -> dict[str, Any]:
    """The running config with its overlays and overrides, unparsed."""
    return {key: value for key, value in _running_workflow().parser.get().items() if key != "_meta_"}


def check(*ids: str) -> None:
    """Refuse overrides that would have no effect, then build `ids`. Bad input ends the process with one line."""
    workflow = _running_workflow()
    with exit_on_input_error():
        declared: dict[str, Any] = {}
        for path in sorted(Path(bundle_root(), "configs").glob("*.json")):
            for key, value in read_json(path).items():
                declared.setdefault(key, []).append(value)
        # Training and evaluation pass the settings of inference on.
        inference = read_json(Path(bundle_root(), INFERENCE)) if Path(bundle_root(), INFERENCE).exists() else {}
        _check_config(running_config(), declared, set(inference) - set(inference.get("job", ())))
        for name in ids:
            workflow.parser.get_parsed_content(name)


def inference_config(root: str | Path) -> dict[str, Any]:
    """A bundle's `inference.json`, with the running config's value for each setting that both have."""
    config = read_json(Path(root, INFERENCE))
    running = running_config()
    wanted = set(config) & set(running) - _PER_COMMAND - _ENTRY_POINTS
    while wanted:
        config |= {key: running[key] for key in running if key in wanted}
        wanted = _references(config) & set(running) - set(config)
    return config


def choice(setting: str, name: str, choices: dict[str, Any]) -> Any:
    """The entry of `choices` that a setting names."""
    if name not in choices:
        raise InputError(f"--{setting} must be one of {', '.join(choices)}, got {name!r}")
    return choices[name]


def _running_workflow() -> ConfigWorkflow:
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), ConfigWorkflow):
            return owner
        frame = frame.f_back
    raise InputError("this config is not being run by monai.bundle; set its bundle_root to the bundle's folder")


def _check_config(config: dict[str, Any], declared: dict[str, list[Any]], passed_on: set[str]) -> None:
    """`declared` has each key's values in the bundle's own files, one of which an overlay may have brought in."""
    used = _references(config) | _ENTRY_POINTS | passed_on
    for key, value in config.items():
        if key not in used and value not in declared.get(key, ()) and not key.startswith("_"):
            _refuse(key, key, used)
        # A section, such as `train`, is a plain table that takes any key.
        if isinstance(value, dict) and "_target_" not in value and key in declared:
            known = {name for section in declared[key] if isinstance(section, dict) for name in section}
            for name in set(value) - known:
                if not re.search(f"@{key}(#|::){re.escape(name)}\\b", str(config)):
                    _refuse(f"{key}#{name}", name, known)
    for path, component in _components(config, ""):
        known = set(inspect.signature(locate(component["_target_"])).parameters)  # type: ignore[arg-type]
        for name in component:
            if name not in known and not name.startswith("_"):
                _refuse(path + name, name, known)


def _refuse(option: str, name: str, known: set[str]) -> None:
    similar = difflib.get_close_matches(name, sorted(known), n=1)
    raise InputError(
        f"--{option}: no such setting in these configs" + (f"; did you mean {similar[0]}?" if similar else "")
    )


def _references(config: Any) -> set[str]:
    return set(re.findall(r"@(\w+)", str(config)))


def _components(node: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict) and str(node.get("_target_")).startswith("monai_ext."):
        if locate(node["_target_"]) is None:
            raise InputError(f"{path}_target_: there is no {node['_target_']}")
        yield path, node
    if isinstance(node, (dict, list)):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _components(value, f"{path}{key}#")
