"""How much a small body grew, told apart from a change in its brightness or in the scans' blur.

A close-up's free field bends to imitate both: it takes a lesion that has lost a third of its contrast to have shrunk by
a fifth. Here the body can only shift and stretch, and brightness and blur have terms of their own.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_ext.fields import sample, smooth, voxel_grid
from monai_ext.geometry import Grid, Scan
from monai_ext.results.volume_change import Body

_BLUR, _BAND, _RIM = 1.5, 4.0, 1.0
"""In voxels of the close-up: against noise; how far outside the body counts; how far it stretches as the body does."""
_BLUR_PRIOR, _BRIGHTNESS_PRIOR, _ITERATIONS = 5.0, 100.0, 4


def signed_distances(body: Body) -> Tensor:
    """Return `(I, J, K)` on a body's close-up: its voxels to the surface, negative inside."""
    inside = body.inside(1)
    distances = ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside)
    return smooth(torch.tensor(distances, dtype=torch.float32), 1.0)


def fitted_growth(body: Body, moving: Scan, fixed: Scan) -> float:
    """A body's volume in the fixed scan over that in the moving one, by Gauss-Newton steps from its close-up."""
    box, matrix = body.to_fixed.fixed_grid, body.to_fixed.matrix
    inside, beyond = body.inside(1), signed_distances(body).clamp(min=0)
    radius = float(np.cbrt(0.75 / np.pi * inside.sum()))
    voxels = voxel_grid(box.shape)[0]
    offsets = (voxels - voxels[:, inside].mean(1)[:, None, None, None]) / radius
    # Tissue that keeps its volume gives way by the inverse square of its distance.
    falloff = (1 + (beyond - _RIM).clamp(min=0) / (radius + _RIM)) ** -3
    motions = torch.cat([offsets * falloff, torch.ones_like(voxels[:1])])

    (first, first_known), (second, second_known) = _view(moving, box), _view(fixed, box.moved(matrix))
    start = box.positions_in(box.moved(matrix), field=body.to_fixed.field)[0]
    weights = torch.exp(-0.5 * (beyond / _BAND) ** 2) * first_known * _read(second_known, start)
    used = weights > 0.05
    if not used[inside].any():
        return float("nan")
    roots, first = weights[used].sqrt(), _standardized(smooth(first, _BLUR), used)
    share = smooth(torch.tensor(inside).float(), np.hypot(_BLUR, moving.grid.spacing / box.spacing / 5**0.5).tolist())
    shading = torch.cat([offsets, motions[3:]])
    parameters = torch.linalg.lstsq(
        (motions[:, used] * roots).t(), ((start - voxels)[:, used] * roots).t()
    ).solution.t()
    for _ in range(_ITERATIONS):
        warped = _standardized(smooth(_read(second, voxels + torch.tensordot(parameters, motions, 1)), _BLUR), used)
        mean = (first + warped) / 2
        slopes = torch.gradient(mean)
        curvatures = torch.stack([torch.gradient(slope, dim=axis)[0] for axis, slope in enumerate(slopes)])
        terms = torch.cat([*(slope * motions for slope in slopes), shading, mean[None], curvatures, share[None]])
        step = _solve(terms[:, used] * roots, (first - warped)[used] * roots, float(weights[used].sum()))
        parameters += step[:12].view(3, 4)
    return float(np.linalg.det(np.eye(3) + parameters[:, :3].numpy() / radius) * np.linalg.det(matrix))


def _solve(terms: Tensor, residual: Tensor, count: float) -> Tensor:
    """Least squares for `(M, N)` terms. The last four, for blur and brightness, shrink as the noise grows."""
    terms, residual = terms.double(), residual.double()
    normal, priors = terms @ terms.t(), torch.zeros(len(terms), dtype=torch.float64)
    priors[-4:-1], priors[-1] = _BLUR_PRIOR, _BRIGHTNESS_PRIOR
    damping = priors * residual.square().sum() / count + 1e-5 * normal.diag() + 1e-9
    return torch.linalg.solve_ex(normal + damping.diag(), terms @ residual).result.float()


def _view(scan: Scan, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the values on `grid`, and where no blur reaches beyond the scan's data; both are `(I, J, K)`."""
    part = scan.around(grid)
    finite = np.isfinite(part.array)
    values, known = (Scan(one, part.grid, "").resampled(grid) for one in (np.where(finite, part.array, 0), finite))
    return torch.from_numpy(values), (smooth(torch.from_numpy(known), _BLUR) > 0.98).float()


def _read(volume: Tensor, positions: Tensor) -> Tensor:
    return sample(volume[None, None], positions[None])[0, 0]


def _standardized(volume: Tensor, used: Tensor) -> Tensor:
    return (volume - volume[used].mean()) / (volume[used].std() + 1e-30)
