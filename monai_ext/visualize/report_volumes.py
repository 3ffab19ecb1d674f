"""The volumes that a report's viewer shows, reduced and packed."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np
import torch
from isal import isal_zlib
from nibabel.affines import apply_affine
from scipy import ndimage
from torch import Tensor

from monai_ext.fields import jacobian_determinant, resize_field, shrunk_shape, smooth
from monai_ext.geometry import RAS_TO_LPS, Volume
from monai_ext.results import Registration
from monai_ext.results.warped_pair import WarpedPair
from monai_ext.visualize.report_labels import Outlines

_NO_DATA, _FOLDED = 0, 1
_DARKEST_TISSUE = 0.04


def viewer_data(registration: Registration, outlines: Outlines, uncertainty: bool) -> dict[str, Any]:
    """What `viewer_volumes.js` reads. Every place is in voxels of the `warped_pair`'s grid."""
    pair = registration.warped_pair
    grid, field = pair.grid, pair.field.cpu()
    labeled = [*outlines.layers["fixed"], *outlines.layers["after"]]
    holds_data = _holds_data(pair, labeled)
    volumes = {
        "fixed": _gray(pair.fixed),
        "before": _gray(pair.unwarped),
        "after": _gray(pair.warped),
        "growth": _growth(field, holds_data),
        "field": _offsets(field),
    }
    if uncertainty:  # In hundredths of a millimeter.
        volumes["uncertainty"] = (registration.error_map[0].cpu() * 100).round().clamp(max=32767).short()
    points = np.empty((0, 3)) if registration.driving_points is None else registration.driving_points
    return {
        "start": _start([*labeled, holds_data[0, 0].numpy()]),
        "spacing": float(grid.spacing.mean()),
        "toLps": (RAS_TO_LPS @ grid.affine)[:3].tolist(),
        "toFixedVoxels": grid.index_map(registration.fixed.grid)[:3].tolist(),
        "points": apply_affine(np.linalg.inv(RAS_TO_LPS @ grid.affine), points).round(1).tolist(),
        "labels": [label._asdict() | {"id": str(label.id)} for label in outlines.labels],
        "volumes": {name: _packed(volume.numpy()) for name, volume in volumes.items()},
        "layers": {role: [_packed(layer) for layer in layers] for role, layers in outlines.layers.items()},
    }


def _start(regions: list[np.ndarray]) -> list[int]:
    """The median voxel of the first `(I, J, K)` region that is not empty."""
    region = next((one != 0 for one in regions if one.any()), np.ones_like(regions[0]))
    sums = (region.sum(others).cumsum() for others in ((1, 2), (0, 2), (0, 1)))
    return [int(np.searchsorted(along, along[-1] / 2)) for along in sums]


def _gray(volume: Volume) -> Tensor:
    return (volume.image * (volume.mask > 0.5) * 255).byte().cpu()


def _holds_data(pair: WarpedPair, labeled: list[np.ndarray]) -> Tensor:
    """Return `(1, 1, I, J, K)`: where both scans have voxels, without the air around the body but with that in it."""
    is_scanned = ((pair.fixed.mask > 0.5) & (pair.warped.mask > 0.5)).cpu()
    is_dark = smooth(torch.maximum(pair.fixed.image, pair.warped.image), 0.7).cpu() < _DARKEST_TISSUE
    for layer in labeled:
        is_dark &= torch.from_numpy(layer == 0)
    # Within axial slices, so that the windpipe does not open the lungs.
    in_slice = ndimage.generate_binary_structure(3, 1) & [False, True, False]
    parts, count = ndimage.label((is_dark | ~is_scanned)[0, 0].numpy(), in_slice)
    is_around = np.zeros(count + 1, bool)
    is_around[parts[[0, -1]]] = is_around[parts[:, [0, -1]]] = True
    is_around[0] = False
    return is_scanned & torch.from_numpy(~is_around[parts])


def _growth(field: Tensor, holds_data: Tensor) -> Tensor:
    """The bytes 2 to 254 span a quarter to four times the volume, from the moving to the fixed scan."""
    determinant = jacobian_determinant(field)
    growth = (128 - 63 * determinant.clamp(min=1e-6).log2()).clamp(2, 254).round().byte()
    return growth.masked_fill_(determinant <= 0, _FOLDED).masked_fill_(~holds_data, _NO_DATA)


def _offsets(field: Tensor) -> Tensor:
    """The field at half resolution and without its mean, in 32nds of a whole voxel."""
    coarse = resize_field(field, shrunk_shape(field.shape[2:], 2))
    offsets = coarse * torch.tensor(np.divide(field.shape[2:], coarse.shape[2:])).float().view(3, 1, 1, 1)
    return ((offsets - offsets.mean((2, 3, 4), keepdim=True)) * 32).clamp(-32767, 32767).short()


def _packed(array: np.ndarray) -> dict[str, Any]:
    packed = isal_zlib.compress(array.tobytes("C"), 1)
    return {"shape": array.shape[-3:], "type": array.dtype.name, "bytes": base64.b64encode(packed).decode()}
