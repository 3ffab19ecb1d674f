"""Reading an array between its voxels, as ITK's interpolators do."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from monai_ext.fields import sample
from monai_ext.fields.gaps import fill_gaps

Interpolator = Callable[[Tensor], np.ndarray]
"""From `(1, 3, ...)` positions in the array's voxels, which it may overwrite, to the `(...)` values there."""

KEEP_THE_TYPE = ("nearest", "smooth")
"""The other interpolations give float32."""


def interpolator(array: np.ndarray, interpolation: str) -> Interpolator:
    """For `linear`, `cubic`, `nearest` or `smooth`. The values beyond the array are for the caller to replace."""
    return {"linear": _linear, "cubic": _cubic, "nearest": _nearest, "smooth": _smooth_labels}[interpolation](array)


def _linear(array: np.ndarray) -> Interpolator:
    volume = torch.from_numpy(np.array(array, dtype=np.float32))[None, None]
    return lambda positions: sample(volume, positions)[0, 0].numpy()


def _cubic(array: np.ndarray) -> Interpolator:
    """A B-spline through the voxels, mirrored at the edges."""
    from scipy import ndimage  # The other interpolations start sooner without it.

    is_finite, gaps = np.isfinite(array), None
    if not is_finite.all():  # One NaN would reach every coefficient.
        gaps = _linear(np.where(is_finite, 0, array))
        known = np.where(is_finite, array, 0), is_finite
        array = fill_gaps(*(torch.from_numpy(part.astype(np.float32))[None, None] for part in known))[0, 0].numpy()
    coefficients = ndimage.spline_filter(np.asarray(array, np.float32), 3, np.float32, "mirror")

    def read(positions: Tensor) -> np.ndarray:
        values = ndimage.map_coordinates(coefficients, positions[0].numpy(), order=3, mode="mirror", prefilter=False)
        return np.asarray(values if gaps is None else values + gaps(positions))

    return read


def _nearest(array: np.ndarray) -> Interpolator:
    flat, (rows, columns, _) = np.asfortranarray(array).ravel("F"), array.shape

    def read(positions: Tensor) -> np.ndarray:
        i, j, k = positions[0].add_(0.5).int()
        return flat.take(k.mul_(columns).add_(j).mul_(rows).add_(i).numpy(), mode="clip")

    return read


def _smooth_labels(array: np.ndarray) -> Interpolator:
    """The label whose own mask interpolates highest. Only the eight voxels around a place can hold it."""
    flat, strides = np.asfortranarray(array).ravel("F"), np.cumprod([1, *array.shape[:2]])
    last = np.array(array.shape, np.float32)[:, None] - 1
    corners = np.array(list(itertools.product((0, 1), repeat=3)))

    def read(positions: Tensor) -> np.ndarray:
        places = positions[0].flatten(1).numpy().clip(0, last)
        low = np.minimum(np.floor(places), np.maximum(last - 1, 0))
        first = strides @ low.astype(np.int64)
        around = np.stack([flat.take(first + step) for step in corners @ (strides * (last[:, 0] > 0))])
        values, is_mixed = around[0].copy(), (around != around[0]).any(0)
        around, share = around[:, is_mixed], (places - low)[:, is_mixed]
        weights = np.where(corners[:, :, None], share, 1 - share).prod(1)
        votes = np.stack([(weights * (around == label)).sum(0) for label in around])
        # Of equal ones the lowest id wins, whatever the order of the axes.
        values[is_mixed] = np.where(votes == votes.max(0), around, around.max(0)).min(0)
        return values.reshape(positions.shape[2:])

    return read
