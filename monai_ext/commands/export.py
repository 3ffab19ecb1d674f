"""`monai-ext export`."""

from __future__ import annotations


def export(field: str, output: str, *, learn2reg: str | None = None, reference: str | None = None) -> None:
    """Write FIELD as an ITK transform (.h5, .tfm, .mat), a vector image (.nii.gz) or a Learn2Reg submission.

    Args:
        learn2reg: the moving image, whose array a Learn2Reg submission (.nii.gz, .npz) indexes.
        reference: the fixed image, for a transform without a grid.
    """
    from monai_ext.io import Displacement
    from monai_ext.io.writing import check_not_input

    check_not_input(output, field, learn2reg, reference)
    displacement = Displacement.read(field, reference)
    if learn2reg is None:
        displacement.save(output)
    else:
        displacement.save_learn2reg(output, learn2reg)
