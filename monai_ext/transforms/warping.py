"""MONAI transforms that use a field: a `(3, I, J, K)` `MetaTensor` in voxels of its own grid, fixed to moving."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from monai.utils import ensure_tuple_rep, look_up_option

from monai_ext.data.listing import scan_name
from monai_ext.errors import InputError
from monai_ext.geometry.air import surrounding_value
from monai_ext.geometry.interpolation import KEEP_THE_TYPE
from monai_ext.io.warping import fill_of_type
from monai_ext.options import IMAGE_INTERPOLATIONS, LABEL_INTERPOLATIONS, fill_value
from monai_ext.transforms.field_tensors import displacement_of
from monai_ext.transforms.meta import channel_first, like, scans_of

_INTERPOLATIONS = {"bilinear": "linear", "bicubic": "cubic"} | {
    name: name for name in (*IMAGE_INTERPOLATIONS, *LABEL_INTERPOLATIONS)
}
"""By MONAI's names and by this package's."""


class ApplyField(Transform):
    """Pulls a `(C, ...)` image on any grid onto a field's grid, in physical space.

    Args:
        mode: `"bilinear"` and `"cubic"` give float32. `"nearest"` and `"smooth"` keep the type and the values, for
            labels.
        fill: the value outside the image; by default air for a channel that is a CT, and otherwise 0.
    """

    def __init__(self, mode: str = "bilinear", fill: float | None = None) -> None:
        self.mode = look_up_option(mode, tuple(_INTERPOLATIONS))
        self.fill = None if fill is None else fill_value(fill)

    def __call__(self, image: Any, field: Any) -> MetaTensor:  # type: ignore[override]
        image, displacement = channel_first(image), displacement_of(field)
        grid, interpolation = displacement.fixed_grid, _INTERPOLATIONS[self.mode]
        channels = []
        for scan in scans_of(image):
            dtype = scan.array.dtype if interpolation in KEEP_THE_TYPE else np.dtype(np.float32)
            fill = surrounding_value(scan.array) if self.fill is None else self.fill
            channels.append(grid.joined(displacement.pull(scan, interpolation, fill_of_type(fill, dtype)), dtype))
        return like(np.stack(channels), image, grid)


class ApplyFieldd(MapTransform):
    """`ApplyField` for each of `keys`, with the field under `field_key`; `mode` and `fill` can differ by key."""

    def __init__(
        self,
        keys: KeysCollection,
        field_key: str = "field",
        mode: str | Sequence[str] = "bilinear",
        allow_missing_keys: bool = False,
        fill: float | Sequence[float | None] | None = None,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.field_key = field_key
        self.transforms = list(map(ApplyField, *(ensure_tuple_rep(one, len(self.keys)) for one in (mode, fill))))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        return data | {
            key: warp(data[key], data[self.field_key]) for key, warp in self.key_iterator(data, self.transforms)
        }


class SaveField(Transform):
    """Writes a field as ITK reads it, and passes it on. MONAI's `SaveImage` would leave the values in voxels.

    Args:
        output_dir: without a `path`, a field goes here, as `MOVING_to_FIXED.nii.gz` after the files it came from.
        overwrite: replace such a file if it exists. Scans in different folders can have the same name.
    """

    def __init__(self, output_dir: str | Path = ".", overwrite: bool = False) -> None:
        self.output_dir = Path(output_dir)
        self.overwrite = overwrite

    def __call__(self, field: Any, path: str | Path | None = None) -> Any:
        displacement = displacement_of(field)
        if path is None:
            sources = [channel_first(field).meta.get(key) for key in ("moving_filename", "filename_or_obj")]
            if not sources[1]:
                raise InputError("the field came from no file, so it needs a path")
            path = self.output_dir / f"{scan_name(sources[0] or 'field')}_to_{scan_name(sources[1])}.nii.gz"
            if path.exists() and not self.overwrite:
                raise InputError(f"{path}: it already exists; give each field a path, or set overwrite")
        displacement.save(path)
        return field


class SaveFieldd(MapTransform):
    """`SaveField` for the field under `key`, to the path under `path_key` if that is given."""

    def __init__(
        self,
        key: str = "field",
        output_dir: str | Path = ".",
        path_key: str | None = None,
        overwrite: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(key, allow_missing_keys)
        self.path_key = path_key
        self.transform = SaveField(output_dir, overwrite)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            self.transform(data[key], data[self.path_key] if self.path_key else None)
        return data
