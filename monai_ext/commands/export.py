"""`monai-ext export`."""

from __future__ import annotations

from monai_ext.errors import InputError


def export(
    field: str, output: str, *, learn2reg: str | None = None, reference: str | None = None, moving: str | None = None
) -> None:
    """Write FIELD as an ITK transform (.h5, .tfm, .mat), a vector image, a DICOM registration (.dcm) or for Learn2Reg.

    Args:
        learn2reg: the moving image, whose array a Learn2Reg submission (.nii.gz, .npz) indexes.
        reference: the fixed image, for a transform without a grid; for a .dcm output, the fixed DICOM series.
        moving: the moving DICOM series, for a .dcm output.
    """
    from monai_ext.io import Displacement
    from monai_ext.io.dicom.files import is_dicom_name
    from monai_ext.io.dicom.registration import check_spaces
    from monai_ext.io.reading import read_place
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, learn2reg, reference, moving)
    if is_dicom_name(output) and learn2reg is None:
        if reference is None or moving is None:
            raise InputError(f"{output}: a DICOM registration needs both series, as --reference FIXED --moving MOVING")
        places = read_place(reference), read_place(moving)
        check_spaces(field, *places)
        Displacement.read_as_stored(field, places[0].grid).save_dicom(output, *places)
    elif moving is not None:
        raise InputError(f"{output}: --moving is for an output whose name ends in .dcm")
    elif learn2reg is None:
        Displacement.read(field, reference).save(output)
    else:
        Displacement.read(field, reference).save_learn2reg(output, learn2reg)
