"""A bundle's configs: refusing overrides that would have no effect, and passing settings from one to another."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from pydoc import locate
from typing import Any

from monai.bundle import ConfigParser

from monai_ext.errors import InputError
from monai_ext.io.bundles import INFERENCE
from monai_ext.io.json_files import read_json
from monai_ext.options import NAMES

CARD_OPTIONS = ("bundle_name", "authors", "data_terms")
RUN_OPTIONS = ("compared_pairs", *CARD_OPTIONS)
"""Every training takes these, whichever configs it runs. They do not change the weights."""
_PER_COMMAND = {"bundle_root", "device", "progress", "dataset_dir", "output_dir", "job", "network"}
_ENTRY_POINTS = {"imports", "initialize", "run", "training", "inference", "evaluation", "finalize"}


def unparsed(parser: ConfigParser) -> dict[str, Any]:
    """A parser's config with its overlays and overrides."""
    return {key: value for key, value in parser.get().items() if key != "_meta_"}


def inference_with(root: str | Path, other: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
    """A bundle's `inference.json`, with the `other` config's value for each setting that both have, but `kept`."""
    config = read_json(Path(root, INFERENCE))
    wanted = set(config) & set(other) - _PER_COMMAND - _ENTRY_POINTS - set(kept)
    while wanted:
        config |= {key: other[key] for key in other if key in wanted}
        wanted = _references(config) & set(other) - set(config)
    return config


def check_overrides(config: dict[str, Any], root: str | Path, also_used: Collection[str] = ()) -> None:
    """Refuse a value of `config` that nothing would read. MONAI lets a misspelt override pass."""
    declared: dict[str, list[Any]] = {}
    for file in sorted(Path(root, "configs").glob("*.json")):
        for key, value in read_json(file).items():
            declared.setdefault(key, []).append(value)
    # Training and evaluation pass the settings of inference on.
    passed_on = read_json(Path(root, INFERENCE)).keys() - set(NAMES) if Path(root, INFERENCE).exists() else set()
    used = _references(config) | _ENTRY_POINTS | passed_on | set(also_used)
    used |= set(RUN_OPTIONS if "TrainingJob" in str(config.get("job")) else ())
    for key, value in config.items():
        # An overlay may have brought in a value that only another file uses.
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
