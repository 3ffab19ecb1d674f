"""Loading a bundle, for use from Python."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_ext.errors import InputError
from monai_ext.inferers import RegistrationPipeline
from monai_ext.inferers.pipeline import choose_device
from monai_ext.registration import Registration

_CONFIG = Path("configs", "inference.json")


def find_bundle(bundle: str | Path) -> Path:
    """Return the folder of a shipped bundle, given its bare name, or of any other, given its path."""
    package = Path(__file__).parent
    # A wheel holds the bundles inside the package; a checkout holds them beside it.
    home = package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"
    shipped = {folder.name: folder for folder in sorted(home.iterdir()) if (folder / _CONFIG).is_file()}
    if isinstance(bundle, str) and bundle in shipped:
        if Path(bundle, _CONFIG).is_file() and not shipped[bundle].samefile(bundle):
            raise InputError(
                f"bundle {bundle}: both a shipped bundle and a folder here; write ./{bundle} for the folder"
            )
        return shipped[bundle]
    if not Path(bundle, _CONFIG).is_file():
        raise InputError(f"bundle {bundle}: neither one of {', '.join(shipped)} nor a folder with {_CONFIG}")
    return Path(bundle)


class Registrar:
    """Loads a bundle once, then registers any number of pairs with it.

    Args:
        bundle: the name of a shipped bundle, or a bundle's folder. A bundle's config is code: use only one you trust.
        device: such as `"cpu"` or `"cuda:1"`; by default CUDA if there is one.
        progress: show a bar on stderr once a pair has taken two seconds.

    Raises:
        InputError: for an unknown bundle or device.
    """

    def __init__(
        self, bundle: str | Path = "general", device: str | torch.device | None = None, progress: bool = True
    ) -> None:
        root = find_bundle(bundle).resolve()
        parser = ConfigParser()
        parser.read_config(root / _CONFIG)
        parser.update({"bundle_root": str(root), "progress": progress})
        if device is not None:
            parser["device"] = str(choose_device(device))
        self.pipeline: RegistrationPipeline = parser.get_parsed_content("pipeline")

    def __call__(self, fixed: Any, moving: Any, fixed_mask: Any = None, moving_mask: Any = None) -> Registration:
        """Register `moving` to `fixed`. Each image is a path, a `MetaTensor`, an ITK image or a nibabel image.

        Only voxels where an image's mask is positive steer the result.

        Raises:
            InputError: for an image that cannot be used.
        """
        return self.pipeline(fixed, moving, fixed_mask, moving_mask)
