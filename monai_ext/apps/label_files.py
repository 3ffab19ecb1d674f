"""The label maps of several scans. Each file numbers its segments or structures anew, so those are matched by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from monai_ext.apps.votes import label_type
from monai_ext.data import PairInputs
from monai_ext.data.label_layers import LabelLayers
from monai_ext.errors import InputError
from monai_ext.geometry import Scan
from monai_ext.io import read_scan
from monai_ext.io.dicom.files import STRUCTURES, find_object
from monai_ext.io.label_names import LabelName
from monai_ext.io.tables import write_table
from monai_ext.metrics.regions import label_regions

NAMES = "label_names.csv"


@dataclass(frozen=True)
class LabelFile:
    """`ids` take those of the file's named segments to the ones that all files share."""

    path: Path
    ids: Mapping[int, int] = field(default_factory=dict)

    def read(self, scan: Scan) -> LabelLayers:
        """The labels of `scan`."""
        found = LabelLayers.read(self.path, scan=scan)
        layers = [PairInputs.read(scan, scan, one).fixed_label for one in (found.layers if found else [self.path])]
        names = {self.ids.get(key, key): name for key, name in found.names.items()} if found else {}
        return LabelLayers([self._renumbered(one) for one in layers if one], names)

    def flags(self) -> list[str]:
        """What changes the labels besides the file, for a `Step`."""
        return [f"label {own} as {shared}" for own, shared in self.ids.items() if own != shared]

    def _renumbered(self, layer: Scan) -> Scan:
        if not self.flags():
            return layer
        regions = {self.ids.get(key, key): region for key, region in label_regions(layer.array).items()}
        array = np.zeros_like(layer.array, label_type(regions))
        for key, region in regions.items():
            array[region.box][region.mask] = key
        return replace(layer, array=array)


class SharedNames:
    """Gives each name one id: its value in the first file that has it, unless another name has taken that."""

    def __init__(self) -> None:
        self.names: dict[int, LabelName] = {}
        self._ids: dict[tuple[str, int], int] = {}

    def add(self, path: Path, image: Path) -> LabelFile:
        """Only DICOM structures need their `image` in order to be read."""
        found, ids, seen = None, {}, Counter[str]()
        with suppress(InputError):  # Its scan then fails, with the cause.
            found = LabelLayers.read(path, scan=read_scan(image) if find_object(path, STRUCTURES) else None)
        for own, label in found.names.items() if found else ():
            seen[name := label.name.casefold()] += 1
            if (key := (name, seen[name])) not in self._ids:
                assert found
                self._ids[key] = max(*self.names, *found.names) + 1 if own in self.names else own
                self.names[self._ids[key]] = label
            ids[own] = self._ids[key]
        return LabelFile(path, ids)

    def write(self, folder: Path) -> None:
        """If there are any, as `--label_names` reads them."""
        if self.names:
            write_table(folder / NAMES, ({"id": key} | self.names[key]._asdict() for key in sorted(self.names)))
