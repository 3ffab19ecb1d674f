"""`monai-ext copy_bundle`."""

from __future__ import annotations

from pathlib import Path


def copy_bundle(bundle: str, destination: str) -> None:
    """Copy a bundle into a new folder, for editing or training."""
    from monai_ext.io import bundles

    bundles.copy_bundle(bundle, Path(destination))
    print(f"The copy is {destination}")
