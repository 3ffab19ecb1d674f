"""What sets users' scans apart from a curated cohort's, at random. Images are `(1, 1, I, J, K)` in [0, 1]."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.view import UNLABELED
from monai_ext.fields import smooth, voxel_grid
from monai_ext.fields.correlation import ramp
from monai_ext.fields.curves import through_curve
from monai_ext.fields.device import upload


def other_contrast(image: Tensor, classes: Tensor, rng: np.random.Generator) -> Tensor:
    """Shift each class's brightness, then invert the image or bend it by a curve that need not rise."""
    body = ramp(smooth(image, 0.7), 0.005, 0.04)
    if rng.random() < 0.5:
        shifts = rng.normal(0, 0.15, UNLABELED + 1)
        shifts[[0, UNLABELED]] = 0
        image = (image + smooth(upload(shifts, image.device)[classes.long()], 0.5)).clamp(0, 1)
    line = np.linspace(0, 1, rng.integers(3, 8))
    curve = line[::-1] if rng.random() < 0.5 else line
    curve = curve + rng.random() * (rng.random(len(line)) - curve)
    image = through_curve(image, upload((curve - curve.min()) / np.ptp(curve), image.device))
    # Air is dark in every real modality, but not in a scan that was inverted as a whole.
    return image * body if rng.random() < 0.8 else image


def with_hot_spots(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Add a few saturated spots, and darken the rest, as scaling by percentiles then would."""
    places, image = voxel_grid(image.shape[2:], image.device), image * rng.uniform(0.6, 1)
    for _ in range(rng.integers(1, 5)):
        center = upload(rng.uniform(0, image.shape[2:]), image.device).view(3, 1, 1, 1)
        image = image + 2 * torch.exp((places - center).square().sum(1, keepdim=True) / -(rng.uniform(1, 4) ** 2))
    return image.clamp(max=1)


def field_of_view(shape: Sequence[int], rng: np.random.Generator, device: torch.device | None = None) -> Tensor:
    """Return a `(1, 1, *shape)` mask: a slab, mostly across the last axis, a box, or a cylinder along that axis."""
    half = rng.uniform(0.15, 0.45, 3) * shape
    center = rng.uniform(half, shape - half)
    kind = rng.choice(["slab", "box", "cylinder"], p=[0.6, 0.2, 0.2])
    if kind == "slab":
        half[np.arange(3) != rng.choice(3, p=[0.1, 0.1, 0.8])] = np.inf
    else:
        half *= 1.4
    offsets = (voxel_grid(shape, device) - upload(center, device).view(3, 1, 1, 1)).abs()
    offsets = offsets / upload(half, device).view(3, 1, 1, 1)
    if kind == "cylinder":
        offsets[:, 0] = offsets[:, 0].hypot(offsets[:, 1])
    return (offsets.amax(1, keepdim=True) < 1).float()
