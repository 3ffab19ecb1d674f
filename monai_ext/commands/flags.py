"""Giving a command the flags that `monai_ext.options` declares."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Any

from monai_ext.options import BundleOptions, PairOptions


def with_flags(without: Collection[str]) -> Callable[[Any], Any]:
    """Replace a command's `**options` by the declared ones, in its signature and its help."""

    def decorate(command: Any) -> Any:
        own = [one for one in inspect.signature(command).parameters.values() if one.kind != one.VAR_KEYWORD]
        names = {one.name for one in own}
        options = [one for kind in (BundleOptions, PairOptions) for one in fields(kind) if one.name not in without]
        flags = [
            inspect.Parameter(one.name, inspect.Parameter.KEYWORD_ONLY, default=one.default, annotation=one.type)
            for one in options
            if one.name not in names
        ]
        command.__signature__ = inspect.Signature([*own, *flags])
        return with_help(**{one.name: one.name for one in options})(command)

    return decorate


def with_help(**declared_as: str) -> Callable[[Any], Any]:
    """Add to a command's help, for each of these arguments, what is declared for the option of the given name."""
    declared = {one.name: one.metadata for kind in (BundleOptions, PairOptions) for one in fields(kind)}

    def decorate(command: Any) -> Any:
        lines = (
            f"    {name}: {declared[option]['about']} {', '.join(declared[option]['choices'])}"
            for name, option in declared_as.items()
        )
        command.__doc__ = "\n".join([inspect.getdoc(command) or "", *lines])
        return command

    return decorate
