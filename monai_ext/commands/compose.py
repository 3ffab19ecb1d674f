"""`monai-ext compose`."""

from __future__ import annotations

import itertools

from monai_ext.errors import InputError


def compose(*fields: str, output: str, reference: str | None = None) -> None:
    """Join the fields of (fixed A, moving B) and (fixed B, moving C), and so on, into one of (fixed A, moving C)."""
    from monai_ext.io import Displacement
    from monai_ext.io.dicom.registration import frames_of_reference
    from monai_ext.io.writing import check_not_input

    check_not_input(output, *fields, reference)
    if len(fields) < 2:
        raise InputError("compose needs two fields or more")
    for first, second in itertools.pairwise(fields):
        if len({frames_of_reference(first)[1], frames_of_reference(second)[0]} - {""}) > 1:
            raise InputError(f"{second}: its fixed frame of reference is not the moving one of {first}")
    total = Displacement.read(fields[0], reference)
    for path in fields[1:]:
        total = total.then(Displacement.read_as_stored(path, total.grid and total.moving_box()))
    total.save(output)
