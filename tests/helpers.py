from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_ext.data import Grid, Scan
from monai_ext.data.grid import RAS_TO_LPS
from monai_ext.fields import smooth

ROOT = Path(__file__).parent.parent


def smooth_noise(*shape, sigma=2.0, size=1.0):
    values = smooth(torch.randn(*shape), sigma)
    return values / values.abs().max() * size


def rigid(degrees=(0, 0, 0), shift=(0, 0, 0)):
    return from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), np.array(shift, float))


def random_grid(rng, shape):
    """Oblique, anisotropic, of either handedness, and centered on the origin."""
    axes = Rotation.random(random_state=rng).as_matrix() * rng.uniform(1, 3, 3) * rng.choice([-1, 1], 3)
    return Grid(shape, from_matvec(axes, -axes @ (np.array(shape) - 1) / 2))


def moved(scan, transform):
    return replace(scan, grid=scan.grid.moved(transform))


def cropped(scan, start, stop):
    return Scan(scan.array[tuple(map(slice, start, stop))], scan.grid.box(start, stop), scan.name)


def mean_error(registration, phantom, moving_motion=None):
    """In mm; `moving_motion` is a transform in RAS that was applied to the moving header."""
    truth = phantom.moving_points
    if moving_motion is not None:
        truth = apply_affine(RAS_TO_LPS @ moving_motion @ RAS_TO_LPS, truth)
    return np.linalg.norm(registration.map_points(phantom.fixed_points) - truth, axis=1).mean()
