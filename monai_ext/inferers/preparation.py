"""A scan reduced to its usable part, scaled to [0, 1], at a bounded size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_ext.errors import InputError
from monai_ext.fields import resize, smooth
from monai_ext.fields.correlation import ramp
from monai_ext.fields.gaps import fill_gaps
from monai_ext.geometry import Scan, Volume
from monai_ext.geometry.air import is_ct

_MAX_VOXELS = 8_000_000
_BELOW_AIR = -1500
"""CT scanners pad their round field of view with one value, such as -2048 or -3024."""
_SAMPLES = 100_000
_LEAST_FILL = 0.02
_STRUCTURE_SHARE = 0.05, 0.15


class CTWindow(NamedTuple):
    """A window that applies only to scans in Hounsfield units. Others are scaled by their percentiles."""

    low: float
    high: float


def prepare_volume(
    scan: Scan,
    mask: Scan | None = None,
    device: torch.device | None = None,
    window: Sequence[float] | None = None,
) -> Volume:
    """Leave out padding, non-finite voxels and whatever lies outside `mask`, which may have a grid of its own.

    `window` gives the values that become 0 and 1, such as Hounsfield units; without it, percentiles do.
    """
    usable = _usable_voxels(scan, mask)
    stored = scan.array
    if isinstance(window, CTWindow) and not is_ct(scan.array):
        window = None
    if window is not None:
        scan = clip_to_window(scan, window)
    box = _content_box(scan.array, usable)
    grid = scan.grid.box([span.start for span in box], [span.stop for span in box])
    values, usable = scan.array[box], usable[box]
    if _is_flat(values, usable):
        raise InputError(f"{scan.name}: the image is blank" + (f" inside {mask.name}" if mask else ""))
    weight = torch.from_numpy(usable).float()[None, None]
    image = to_unit_range(values, usable, window)[None, None].mul_(weight)

    shape = grid.shape_at((grid.volume / _MAX_VOXELS) ** (1 / 3))
    image, weight = (resize(part, shape).to(device).contiguous() for part in (image, weight))
    fill = _constant_fill(stored[box], usable)
    fill = None if fill is None else resize(fill, shape).to(device).contiguous()
    return Volume(image if usable.all() else fill_gaps(image, weight), weight, grid.resized(shape), fill=fill)


def without_noise(volume: Volume) -> Volume:
    """Mask regions of nothing but noise, as an ADC map has in air. A blur leaves little of their variance."""
    sharp, blurred = (
        smooth(image.square(), 3.0) - smooth(image, 3.0).square() for image in (volume.image, smooth(volume.image, 1.0))
    )
    return replace(volume, mask=volume.mask * ramp((blurred + 1e-5) / (sharp + 1e-5), *_STRUCTURE_SHARE))


def clip_to_window(scan: Scan, window: Sequence[float]) -> Scan:
    """Clip a scan to the range that a bundle was trained on, and refuse one whose values are on another scale."""
    low, high = window
    lowest, highest = np.fmin.reduce(scan.array, axis=None), np.fmax.reduce(scan.array, axis=None)
    if min(highest, high) - max(lowest, low) < (high - low) / 8 or low < 0 <= lowest:
        raise InputError(
            f"{scan.name}: its values run from {lowest:g} to {highest:g}, which is not the scale that this bundle "
            f"reads ({low:g} to {high:g}); a CT scan has to be in Hounsfield units"
        )
    return replace(scan, array=scan.array.astype(np.float32).clip(low, high))


def to_unit_range(values: np.ndarray, usable: np.ndarray, window: Sequence[float] | None = None) -> Tensor:
    """Map `window`, or else the 0.5th to the 99.5th percentile of the usable voxels, to [0, 1], clipping the rest."""
    low, high = window or _usual_range(values, usable)
    image = torch.from_numpy(np.array(values, dtype=np.float32))
    return image.sub_(low).div_(high - low).nan_to_num_(0).clamp_(0, 1)


def _usual_range(values: np.ndarray, usable: np.ndarray) -> tuple[float, float]:
    stride = max(1, int((np.count_nonzero(usable) / _SAMPLES) ** (1 / 3)))
    lattice = (slice(None, None, stride),) * 3
    drawn = values[lattice][usable[lattice]]
    low, high = np.percentile(drawn.astype(np.float64), [0.5, 99.5]) if drawn.size else (0.0, 0.0)
    if high <= low:  # A sparse image: nearly all of it is background.
        low, high = float(values[usable].min()), float(values[usable].max())
    return low, high


def _usable_voxels(scan: Scan, mask: Scan | None) -> np.ndarray:
    usable = np.isfinite(scan.array)
    lowest = np.fmin.reduce(scan.array, axis=None)
    if lowest <= _BELOW_AIR:
        usable &= scan.array > lowest
    if mask is not None:
        inside = mask.resampled(scan.grid, nearest=True) > 0
        if not inside.any():
            raise InputError(f"{mask.name}: the mask is empty, or does not overlap {scan.name}")
        usable &= inside
    if not usable.any():
        raise InputError(f"{scan.name}: the image is blank")
    return usable


def _content_box(values: np.ndarray, usable: np.ndarray) -> tuple[slice, ...]:
    """The box left without the outer slices that are unusable or constant; resampling and padding leave such slices."""
    box = []
    for axis in range(3):
        others = tuple(other for other in range(3) if other != axis)
        varies = np.fmax.reduce(values, axis=others) > np.fmin.reduce(values, axis=others)
        kept = np.flatnonzero(usable.any(axis=others) & varies)
        box.append(slice(kept[0], kept[-1] + 1) if len(kept) > 1 else slice(0, values.shape[axis]))
    # A uniform block on a uniform background is nothing but its outline.
    return tuple(slice(0, size) for size in values.shape) if _is_flat(values[*box], usable[*box]) else tuple(box)


def _is_flat(values: np.ndarray, usable: np.ndarray) -> bool:
    slices = (values[..., k][usable[..., k]] for k in range(values.shape[2]))
    seen: set[float] = set()
    for found in slices:
        if found.size:
            seen |= {found.min(), found.max()}
        if len(seen) > 1:
            return False
    return True


def _constant_fill(values: np.ndarray, usable: np.ndarray) -> Tensor | None:
    """Return `(1, 1, I, J, K)`: the solid regions of the commonest value and their rim, if there is much of them."""
    lattice = (slice(None, None, max(1, int((values.size / _SAMPLES) ** (1 / 3)) + 1)),) * 3
    levels, counts = np.unique(values[lattice][usable[lattice]], return_counts=True)
    if not len(counts) or counts.max() < _LEAST_FILL * counts.sum():
        return None
    other = (values != levels[counts.argmax()]) & usable
    # Flat patches count too, as where a cylinder touches the scan's faces.
    along = _grown(other, [0])
    solid = ~(_grown(along, [1]) & _grown(along, [2]) & _grown(other, [1, 2])) & usable
    if not _LEAST_FILL < np.count_nonzero(solid) / np.count_nonzero(usable) < 1:
        return None
    return torch.from_numpy(_grown(_grown(solid))).float()[None, None]


def _grown(region: np.ndarray, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """By one voxel along each axis; SciPy's dilation takes twenty times as long."""
    for axis in axes:
        before, region = np.moveaxis(region, axis, 0), region.copy(order="K")
        after = np.moveaxis(region, axis, 0)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return region
