"""The command line, one module a command. Each imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

import fire
from fire.decorators import SetParseFn
from fire.parser import DefaultParseValue

from monai_ext.errors import InputError, exit_in_one_line

_COMMANDS = (
    "register cohort follow_up segment template motion_correct "
    "warp_image warp_labels warp_points invert compose export copy_bundle install_label"
)


def main() -> None:
    # PyTorch then asks Linux for huge pages, as NumPy does, which saves page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Fire objects to an unknown option only after calling the command, so commands queue their work.
    queued: list[Callable[[], None]] = []
    commands = {name: getattr(import_module(f"{__name__}.{name}"), name) for name in _COMMANDS.split()}
    with exit_in_one_line():
        fire.Fire({name: _deferred(command, queued) for name, command in commands.items()}, name="monai-ext")
        for work in queued:
            work()


def _deferred(command: Callable[..., None], queued: list[Callable[[], None]]) -> Any:
    kinds = {name: str(one.annotation).split()[0] for name, one in inspect.signature(command).parameters.items()}

    @wraps(command)
    def queue(*arguments: Any, **options: Any) -> None:
        for name, value in options.items():
            if kinds[name] == "bool" and not isinstance(value, bool):
                raise InputError(f"--{name} takes no value, got {value!r}")
        queued.append(partial(command, *arguments, **options))

    for name, kind in kinds.items():
        if kind != "str":
            SetParseFn(DefaultParseValue, name)(queue)
    return SetParseFn(str)(queue)  # A file may be named 1e3 or [1].
