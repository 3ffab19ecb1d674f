import resource
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

import monai_ext
from monai_ext.errors import unwrap_input_error
from monai_ext.fields import smooth
from monai_ext.geometry import RAS_TO_LPS, Grid, Scan
from monai_ext.inferers import prepare_volume
from monai_ext.io import Displacement
from monai_ext.results import Registration

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the real scans")
BUNDLES = ("general", "abdomen_ct", "abdomen_mr", "prostate_mr", "abdomen")
_BRIEF = {"max_epochs": 1, "steps_per_epoch": 2, "patch_shape": [16, 16, 16], "num_workers": 0, "device": "cpu"}
_BRIEF["compared_pairs"] = 0
_ABDOMEN = _BRIEF | {"pair_shape": [18, 18, 18], "anatomy#channels": [8, 8, 8, 8]}
_PROSTATE = _BRIEF | {"box_shape": [16, 16, 16], "channels": [8, 8, 8, 8], "collaborative_codes": 4}
TINY = {
    "abdomen": {key: value for key, value in _ABDOMEN.items() if "#" not in key},
    "abdomen_ct": _ABDOMEN,
    "abdomen_mr": _ABDOMEN,
    "prostate_mr": _PROSTATE | {"spacing": 4.0, "box_spacing": 4.0, "anatomy_spacing": 4.0},
}
"""Overrides for a training of a few seconds."""


def configs(bundle, *names):
    folder = ROOT / "bundles" / bundle if isinstance(bundle, str) else bundle
    return [str(folder / f"configs/{name}.json") for name in names]


def train(bundle, data, run, overlays=(), **overrides):
    """Returns the trained weights."""
    settings = TINY.get(bundle, {}) | overrides
    monai_ext.train(bundle, data, run, overlays, **settings)
    return torch.load(run / "models/model.pt")


def as_options(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]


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


def registration_of(fixed, moving, field):
    return Registration(fixed, moving, Displacement(field, fixed.grid), (prepare_volume(fixed), prepare_volume(moving)))


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    return {path.name for path in folder.glob("[!.]*")}


def bundle_run(run_id, **options):
    """As `monai.bundle.run`, whose own wrapping of a refusal is taken off."""
    with unwrap_input_error():
        monai.bundle.run(run_id, **options)


@contextmanager
def full_disk(size):
    """No file can grow beyond `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
