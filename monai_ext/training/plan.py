"""Choosing a training's settings from its data, as nnU-Net does."""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle import ConfigParser

from monai_ext.errors import InputError
from monai_ext.inferers import Restraint
from monai_ext.io.bundles import INFERENCE, find_bundle
from monai_ext.io.json_files import read_json
from monai_ext.losses.segmentation import UNLABELED
from monai_ext.training.split import SubjectSplit
from monai_ext.training.survey import Survey

_OF_THE_WEIGHTS = ("window", "classes", "spacing", "slice_axis")
_MAX_CLASSES = 16
_LABELED_VOXELS, _SCAN_VOXELS, _PATCH_VOXELS, _PAIR_VOXELS = 200_000, 1_000_000, 120_000, 140_000
_SLICE_SIDE, _THICK = 80, 4.0
_NARROWEST_WINDOW = 400.0
_KINSHIP_OF_VISITS = (0.7, 0.85)


class Plan:
    """Each method gives the setting of its name. A config passes on the settings that one depends on, so that the
    others follow an override. Patches are sized for a CPU.

    Args:
        split: the scans. Without any, as when MONAI's tools check a config, there is nothing to learn.
        finetune: a bundle to start from, whose weights decide the settings that they depend on.
    """

    def __init__(self, split: SubjectSplit, finetune: bool | str = False) -> None:
        self.survey = Survey(split.training, split.validation)
        self.inherited = _settings_of_weights(finetune) if finetune else {}

    def window(self) -> list[float] | None:
        """For CT, the values inside the labels and a margin for what surrounds them."""
        if self.inherited or not (self.survey.label_ids and self.survey.is_ct):
            return self.inherited.get("window")
        low, high = np.percentile(self.survey.labeled_values(), [0.5, 99.5])
        half = max(0.6 * (high - low), _NARROWEST_WINDOW / 2)
        return [float(round((low + high) / 2 + side * half, -1)) for side in (-1, 1)]

    def classes(self) -> int:
        """One for each label and the background; 0 without labels, and then there is no U-Net."""
        count = len(self.survey.label_ids)
        return int(self.inherited.get("classes", min(count + 1, _MAX_CLASSES) if count else 0))

    def spacing(self) -> float:
        """As fine as the scans, unless a patch would then see too little of the labels, or a scan take too long."""
        if self.inherited or not self.survey.entries:
            return float(self.inherited.get("spacing", 1.0))
        finest = np.median(self.survey.spacings.min(1))
        affordable = np.cbrt(
            [self.survey.label_extent.prod() / _LABELED_VOXELS, self.survey.extent.prod() / _SCAN_VOXELS]
        )
        return float(f"{max(finest, *affordable):.2g}")

    def slice_axis(self, spacing: float) -> int | None:
        """The axis along which nearly all scans have slices so thick that each is better read on its own."""
        if type(spacing) not in (int, float) or not 0 < spacing < np.inf:
            raise InputError(f"--spacing must be one length in millimeters, got {spacing!r}")
        if self.inherited or not self.survey.entries:
            return self.inherited.get("slice_axis")
        spacings = self.survey.spacings
        axis = int(np.median(spacings, axis=0).argmax())
        is_thick = np.median(spacings[:, axis]) >= _THICK * max(spacing, np.median(spacings.min(1)))
        return axis if is_thick and np.mean(spacings.argmax(1) == axis) >= 0.9 else None

    def patch_shape(self, spacing: float, slice_axis: int | None) -> list[int]:
        """Of what the U-Net learns from."""
        if slice_axis is None:
            return self._box(spacing, _PATCH_VOXELS, 8)
        if slice_axis not in (0, 1, 2):
            raise InputError(f"--slice_axis must be 0, 1, 2 or None, got {slice_axis!r}")
        sides = np.clip(np.round(self.survey.extent / spacing / 16) * 16, 48, _SLICE_SIDE)
        return [1 if axis == slice_axis else int(side) for axis, side in enumerate(sides)]

    def pair_shape(self, spacing: float) -> list[int]:
        """Of what the registration learns from."""
        return self._box(spacing, _PAIR_VOXELS, 6)

    def anatomy_epochs(self, classes: int, slice_axis: int | None) -> int:
        """Sized for half an hour on two cores without bfloat16."""
        if type(classes) is not int or classes == 1 or not 0 <= classes <= UNLABELED:
            raise InputError(
                f"--classes counts the background too, so it is 2 to 255, or 0 for no U-Net; got {classes!r}"
            )
        return 0 if not classes else 20 if slice_axis is None else 40

    def kinship(self, classes: int) -> list[float]:
        """See `Restraint`. Visits always share detail, so between them only a very close match outranks the organs."""
        return list(_KINSHIP_OF_VISITS if classes and self.survey.pairs == "visits" else Restraint.kinship)

    def settled(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config with each choice in place of its expression, so that it no longer depends on the data."""
        parser = ConfigParser(deepcopy(config) | {"plan": self})
        chosen = {name: parser.get_parsed_content(name) for name in _chosen_names(config)}
        job = {name: value for name, value in config["job"].items() if name != "plan"}
        return {name: value for name, value in config.items() if name != "plan"} | chosen | {"job": job}

    def lines(self, config: dict[str, Any], declared: dict[str, Any]) -> list[str]:
        """Each setting that the `declared` config leaves to this plan, as an option with its value in `config`."""
        parser, lines = ConfigParser(deepcopy(self.settled(config))), []
        for name in _chosen_names(declared):
            whose = " (as given)" if name not in _chosen_names(config) else ""
            whose = whose or (" (as in the bundle to start from)" if name in self.inherited else "")
            lines.append(f"--{name} {str(parser.get_parsed_content(name)).replace(' ', '')}{whose}")
        return lines

    def _box(self, spacing: float, voxels: int, multiple: int) -> list[int]:
        """The median scan, with its longest sides cut until it has about that many voxels."""
        sides = np.maximum(np.round(self.survey.extent / spacing / multiple), 3).astype(int) * multiple
        while sides.prod(dtype=float) > 1.1 * voxels:
            sides[sides.argmax()] -= multiple
        return [int(side) for side in sides]


def _chosen_names(config: dict[str, Any]) -> list[str]:
    return [name for name, value in config.items() if isinstance(value, str) and "@plan." in value]


def _settings_of_weights(bundle: bool | str) -> dict[str, Any]:
    config = {} if bundle is True else read_json(find_bundle(str(bundle)) / INFERENCE)
    if not config.keys() >= set(_OF_THE_WEIGHTS):
        raise InputError(
            f"--finetune {bundle}: these configs go on only from a bundle that they have trained; "
            f"to fine-tune another, use its own {Path('configs', 'train.json')}"
        )
    return {name: ConfigParser(config).get_parsed_content(name) for name in _OF_THE_WEIGHTS}
