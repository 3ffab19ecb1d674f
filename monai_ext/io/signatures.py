"""Recognizing results that have no list of their files: those of releases 0.1 and 0.2, and partial copies."""

from __future__ import annotations

import re
from pathlib import Path

from monai_ext.io import metaimage, nrrd

AFFINE_REMARK = "# The affine part of a monai_ext registration, from fixed to moving.\n"
_PAGE = rb"<!doctype html><html lang='en'><meta charset='utf-8'><meta name='viewport' content='width=device-width'>"
_FIRST_METRICS = rb'\{\s+"similarity": \{\s+"before": \{\s+"lncc"'
_BEGINNINGS = {
    "metrics.json": rb'\{\s+"verdict": "(plausible|doubtful)",\s+"doubts": \[|' + _FIRST_METRICS,
    "record.json": rb'\{"inputs": "[0-9a-f]{64}"',
    "affine.tfm": rb"#Insight.*" + re.escape(AFFINE_REMARK.strip().encode()),
    "report.html": _PAGE,
    "index.html": _PAGE,
    "metrics.csv": rb'\xef\xbb\xbf"pair","fixed","moving","verdict",',
    "pairs.csv": rb'\xef\xbb\xbf"fixed","moving","verdict",',
    "summary.json": rb'\{\s+"pairs": \d+,\s+"\w+": \{\s+"mean"',
    "driving_points.png": rb"\x89PNG.{20,60}Software\x00Matplotlib",
}
_WITNESSES = ("metrics.json", "record.json", "metrics.csv", "summary.json")
_FIRST_IMAGES = ("displacement.nii.gz", "warped.nii.gz", "warped_label.nii.gz")


def has_signature(path: Path) -> bool:
    """Whether a file begins as the product begins it, or is empty, beside a table of the product's."""
    if not path.is_file() or not any(_begins(path.with_name(name), _BEGINNINGS[name]) for name in _WITNESSES):
        return False
    if not path.stat().st_size:
        return True
    if path.name in _FIRST_IMAGES and _begins(path.with_name("metrics.json"), _FIRST_METRICS):
        return True
    # A gzip header with the file's own name and no time, which nibabel, ITK and gzip itself do not write.
    image = rb"\x1f\x8b\x08\x08\0{4}.." + re.escape(path.stem.encode()) + rb"\0"
    image = {".nrrd": b"NRRD0004\n" + nrrd.REMARK.encode(), ".mha": metaimage.REMARK.encode()}.get(path.suffix, image)
    return _begins(path, _BEGINNINGS.get(path.name, image))


def _begins(path: Path, pattern: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(4096), re.DOTALL))
