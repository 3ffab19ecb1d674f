"""What a bundle's config calls while `monai.bundle` runs it.

MONAI tells a config neither where it lies nor what was overridden, so both are read from MONAI's objects on the call
stack. The Python functions, `train` and `evaluate` among them, have their configs in hand and need none of this.
"""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_ext.configs import check_overrides, inference_with, unparsed
from monai_ext.errors import InputError, exit_in_one_line, unwrap_input_error
from monai_ext.io.bundles import TRAIN
from monai_ext.io.json_files import read_json
from monai_ext.options import NAMES


def bundle_root() -> str:
    """The folder of the bundle whose config is running, so that a copy never uses the original's weights."""
    folder = _running(ConfigWorkflow).config_root_path.resolve()
    return str(folder.parent if folder.name == "configs" else folder)


def running_config() -> dict[str, Any]:
    """The running config with its overlays and overrides, unparsed."""
    return unparsed(_running(ConfigParser))


def pair_options() -> dict[str, Any]:
    """Those of `PairOptions` that the running config has, as top-level values or overrides."""
    parser = _running(ConfigParser)
    return {name: parser.get_parsed_content(name) for name in NAMES if name in parser}


def check(*ids: str) -> None:
    """Refuse overrides that would have no effect, then build `ids`."""
    config = running_config()
    with as_command():
        check_overrides(config, bundle_root(), NAMES if pair_options.__name__ in str(config.get("job")) else ())
        for name in ids:
            _running(ConfigParser).get_parsed_content(name)


def inference_config(root: str | Path) -> dict[str, Any]:
    """A bundle's `inference.json`, with the running config's value for each setting that both have.

    What `train.json` itself says is left out: it describes the next training, and not the weights beside it.
    """
    config, recipe = running_config(), read_json(Path(root, TRAIN)) if Path(root, TRAIN).is_file() else {}
    return inference_with(root, config, [key for key in recipe if config.get(key, ...) == recipe[key]])


def choice(setting: str, name: str, choices: dict[str, Any]) -> Any:
    """The entry of `choices` that a setting names."""
    if name not in choices:
        raise InputError(f"--{setting} must be one of {', '.join(choices)}, got {name!r}")
    return choices[name]


def as_command() -> AbstractContextManager[None]:
    """Under `python -m monai.bundle`, bad input and Ctrl-C end in one line. Any other program gets the exception."""
    return exit_in_one_line() if _is_command() else unwrap_input_error()


def as_typed(names: Iterable[str]) -> dict[str, str]:
    """Those of these options that are on MONAI's command line. It reads `1.10` as 1.1, and `IRB #7` as IRB."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in names:
        parser.add_argument(*dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), nargs="?")
    given, _ = parser.parse_known_args(sys.argv[1:] if _is_command() else [])
    return {name: text for name, text in vars(given).items() if text is not None}


def _is_command() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__"


def _running(kind: type) -> Any:
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), kind):
            return owner
        frame = frame.f_back
    raise InputError("this config is not being run by monai.bundle; set its bundle_root to the bundle's folder")
