"""The one exception that users are meant to catch, and how a command ends on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from monai_ext.terminal import notify


class InputError(ValueError):
    """A file, image or option cannot be used. The message names it and the cause."""


@contextmanager
def unwrap_input_error() -> Iterator[None]:
    """Raise an `InputError` as itself, where MONAI's configs and transforms would wrap it in a `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None


@contextmanager
def exit_in_one_line() -> Iterator[None]:
    """For a command's process: end on bad input or Ctrl-C with one line on stderr and a non-zero exit status."""
    try:
        with unwrap_input_error():
            yield
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        notify("Interrupted. Finished results are kept.")
        raise SystemExit(130) from None
