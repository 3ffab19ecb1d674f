"""4x4 matrices in millimeters."""

from __future__ import annotations

import numpy as np
from nibabel.affines import apply_affine, from_matvec


def nearest_rotation(linear: np.ndarray) -> np.ndarray:
    """The orthogonal 3x3 matrix nearest to the linear part of a matrix."""
    left, _, right = np.linalg.svd(linear[:3, :3])
    return np.asarray(left @ right)


def nearest_rigid(matrix: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Without scaling and shearing, and still taking `center` to the same place."""
    turn = nearest_rotation(matrix)
    return np.asarray(from_matvec(turn, apply_affine(matrix, center) - turn @ center))


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """The angle between two matrices' rotations."""
    cosine = (np.trace(nearest_rotation(first).T @ nearest_rotation(second)) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))
