"""The one exception that users are meant to catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, image or option cannot be used. The message names it and the cause."""


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Turn an `InputError` into one line on stderr and a non-zero exit status."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
