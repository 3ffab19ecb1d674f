"""Random views of a scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation
from torch import Tensor

from monai_ext.data.artifacts import field_of_view, other_contrast, with_hot_spots
from monai_ext.data.view import UNLABELED, View
from monai_ext.fields import smooth
from monai_ext.fields.simulation import smooth_noise, white_noise
from monai_ext.geometry import Grid


@dataclass(frozen=True)
class Augmentation:
    """How far a training view may differ from its scan.

    Attributes:
        degrees: the deviation of the rotation about each axis.
        scale: the deviation of the logarithm of the size, overall and again along each axis.
        elastic: the deviation of a smooth deformation, in voxels.
        contrast: the deviation of the logarithms of gain and gamma, and of a random curve's departure from the line.
        bias: the deviation of the logarithm of a smooth gain, as a coil causes.
        noise: the largest deviation of added noise, for images in [0, 1].
        blur: the largest blur across slices, in voxels; within slices it is half that.
        mirror: half the views swap left and right; only for anatomy without a side.
        cut: the share of the views that keep only a slab, a box or a cylinder.
        hot: the share with small, bright spots, as metal or a tracer leaves.
        remap: the share whose tissues get new brightnesses in a new order, as in another modality.
    """

    degrees: float = 6.0
    scale: float = 0.08
    elastic: float = 1.5
    contrast: float = 0.1
    bias: float = 0.05
    noise: float = 0.04
    blur: float = 0.9
    mirror: bool = False
    cut: float = 0.0
    hot: float = 0.0
    remap: float = 0.0

    def place(self, grid: Grid, rng: np.random.Generator, strength: float = 1.0) -> Grid:
        """Turn and stretch a grid about its center."""
        linear = Rotation.from_rotvec(strength * rng.normal(0, self.degrees, 3), degrees=True).as_matrix()
        linear = linear * np.exp(strength * (rng.normal(0, self.scale) + rng.normal(0, self.scale, 3)))
        return grid.moved(from_matvec(linear, grid.center - linear @ grid.center))

    def mirrored(self, views: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        """Perhaps flip `(C, I, J, K)` tensors along I. One that is named as a field changes its sign there too."""
        if not self.mirror or rng.random() < 0.5:
            return views
        flipped = {name: view.flip(1) if view.ndim == 4 else view for name, view in views.items()}
        for name in flipped:
            if name.endswith("field"):
                flipped[name][0].neg_()
        return flipped

    def deformation(self, grid: Grid, rng: np.random.Generator, device: torch.device | None = None) -> Tensor:
        """Return a `(1, 3, *grid.shape)` field in voxels."""
        return self.elastic * smooth_noise(3, grid.shape, 12, rng, device)

    def spoiled(self, view: View, rng: np.random.Generator) -> View:
        """A view as another scanner, protocol and field of view would have given it."""
        image, mask, classes = view
        if self.remap and rng.random() < self.remap:
            image = other_contrast(image, classes, rng)
        if self.hot and rng.random() < self.hot:
            image = with_hot_spots(image, rng)
        if self.cut and rng.random() < self.cut:
            mask = mask * field_of_view(mask.shape[2:], rng, mask.device)
        return View(self.recolor(image, rng), mask, classes.masked_fill(mask < 0.5, UNLABELED))

    def recolor(self, image: Tensor, rng: np.random.Generator) -> Tensor:
        """Change a `(1, 1, I, J, K)` image in [0, 1] as another scanner, protocol or contrast phase would."""
        if rng.random() < 0.3:
            image = smooth(image, (rng.uniform(0, self.blur) * np.array([0.5, 0.5, 1])).tolist())
        gain, gamma = np.exp(rng.normal(0, self.contrast, 2))
        image = image.clamp(min=0) ** gamma
        for waves, height in enumerate(rng.normal(0, self.contrast / 2, 3), 1):
            image = image + torch.sin(image * (np.pi * waves)) * (height / waves)
        image = image * gain * (self.bias * smooth_noise(1, image.shape[2:], 20, rng, image.device)).exp()
        noise = white_noise(image.shape, rng, image.device)
        return image.add_(noise, alpha=self.noise * rng.random() ** 2).clamp_(0, 1)
