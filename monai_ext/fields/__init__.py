"""Tensor maths on displacement fields: batched, differentiable, and the same code on CPU and CUDA.

A field is `(B, 3, I, J, K)` in voxels, channel c along axis c, and pulls: `out(x) = moving(x + u(x))`.
"""

from monai_ext.fields.algebra import compose, integrate
from monai_ext.fields.filters import laplacian, resize, resize_field, shrunk_shape, smooth
from monai_ext.fields.inversion import invert
from monai_ext.fields.jacobian import jacobian_determinant, unfold
from monai_ext.fields.sampling import affine_positions, clamp_inside, is_inside, map_vectors, sample, voxel_grid, warp

__all__ = [
    "affine_positions",
    "clamp_inside",
    "compose",
    "integrate",
    "invert",
    "is_inside",
    "jacobian_determinant",
    "laplacian",
    "map_vectors",
    "resize",
    "resize_field",
    "sample",
    "shrunk_shape",
    "smooth",
    "unfold",
    "voxel_grid",
    "warp",
]
