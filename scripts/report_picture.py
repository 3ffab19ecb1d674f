"""Make docs/report.png: the report of two generated abdomens, as Chromium shows it on a laptop."""

from __future__ import annotations

import argparse
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import from_matvec
from PIL import Image
from playwright.sync_api import sync_playwright
from torch import Tensor

import monai_ext
from monai_ext.fields import integrate, resize, smooth, voxel_grid, warp
from monai_ext.geometry import Grid
from monai_ext.io.nifti import write_image

_SHAPE, _SPACING = (120, 92, 72), 2.5
# Name, Hounsfield units, and an ellipsoid's center and radii in RAS millimeters. Later ones cover earlier ones.
_AROUND = (
    ("skin", 40, (0, 0, 0), (142, 104, 400)),
    ("fat", -90, (0, 0, 0), (139, 101, 400)),
    ("muscle", 50, (0, 0, 0), (126, 90, 300)),
    ("inner fat", -90, (0, 4, 0), (116, 78, 280)),
    ("spine", 300, (0, -50, 0), (19, 19, 900)),
)
_ORGANS = (
    ("liver", 120, (56, 20, 20), (52, 48, 58)),
    ("spleen", 140, (-84, -14, 22), (22, 34, 40)),
    ("stomach", 10, (-42, 44, 12), (32, 24, 42)),
    ("right kidney", 200, (50, -46, -10), (20, 19, 44)),
    ("left kidney", 200, (-46, -44, -4), (19, 20, 44)),
    ("aorta", 240, (-10, -16, 0), (10, 10, 900)),
    ("lesion", 40, (64, 26, 6), (12, 12, 12)),
)


def write_pair(folder: Path) -> dict[str, Path]:
    """Return the files, by the names of their options."""
    grid = Grid(_SHAPE, from_matvec(np.eye(3) * _SPACING, -_SPACING * (np.array(_SHAPE) - 1) / 2))
    places = voxel_grid(_SHAPE) * _SPACING + _column(grid.affine[:3, 3])
    image, labels = torch.full((1, 1, *_SHAPE), -1000.0), torch.zeros(1, 1, *_SHAPE)
    for label, (_, value, center, radii) in enumerate((*_AROUND, *_ORGANS), 1 - len(_AROUND)):
        inside = ((places - _column(center)) / _column(radii)).norm(dim=1, keepdim=True) < 1
        image[inside], labels[inside] = value, max(label, 0)
    image = smooth(image, 0.6) + 90 * smooth(torch.randn_like(image), 1.2)
    files: dict[str, Path] = {}
    for role, name, shift in (("fixed", "follow_up", (0, 0, 0)), ("moving", "baseline", (3, -2, 2))):
        field = integrate(2.2 * smooth(resize(torch.randn(1, 3, 6, 5, 4), _SHAPE), 4.0)) + _column(shift)
        scan = (warp(image, field) + 4 * torch.randn_like(image)).clamp(-160, 280)
        files |= {role: folder / f"{name}.nii.gz", f"{role}_label": folder / f"{name}_label.nii.gz"}
        write_image(files[role], scan[0, 0].numpy(), grid)
        write_image(files[f"{role}_label"], warp(labels, field, "nearest")[0, 0].byte().numpy(), grid)
    return files


def screenshot(report: Path) -> Image.Image:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 652})
        page.goto(report.as_uri())
        page.wait_for_selector("[data-ready]")
        page.select_option("#mode", "growth")
        return Image.open(io.BytesIO(page.screenshot()))


def _column(values: tuple[float, ...] | np.ndarray) -> Tensor:
    return torch.tensor(values).float().view(3, 1, 1, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path(__file__).parent.parent / "docs/report.png")
    output = parser.parse_args().output
    torch.manual_seed(0)
    names = ",".join(f"{label}={organ[0]}" for label, organ in enumerate(_ORGANS, 1))
    with tempfile.TemporaryDirectory() as folder:
        monai_ext.register(**write_pair(Path(folder)), output_dir=folder, label_names=names)
        picture = screenshot(Path(folder, "report.html")).convert("RGB")
    # Few colors keep the file small.
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2000).save(output, optimize=True)


if __name__ == "__main__":
    main()
