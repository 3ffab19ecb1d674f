"""A bundle as a model of MONAI Label's stock `monaibundle` app, where it propagates labels."""

from __future__ import annotations

import itertools
import json
import re
import shutil
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.transforms import MapTransform
from monai.utils import convert_to_tensor

from monai_ext.data import PairInputs
from monai_ext.errors import InputError
from monai_ext.inferers import RegistrationPipeline
from monai_ext.io.bundles import INFERENCE, METADATA, TRAIN, WEIGHTS, copied_bundle, find_bundle
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.label_names import read_label_names
from monai_ext.io.nifti import write_image
from monai_ext.io.writing import staged
from monai_ext.transforms.meta import like

_ATLAS, _ATLAS_LABEL = "atlas/image.nii.gz", "atlas/label.nii.gz"
_OTHER_TASKS = ("deepedit", "deepgrow", "detection", "classification")
"""MONAI Label takes a model with one of these in its name for another kind of task."""


class LabelPropagation(Inferer):
    """Registers a labeled scan to the image, and returns its labels on the image's own grid.

    Args:
        pipeline: does the registration.
        bundle_root: holds the atlas, which is used unless both of the next two are given.
        moving: the path of another labeled scan on the server, such as an earlier visit.
        moving_label: the path of its label map.
    """

    def __init__(
        self, pipeline: RegistrationPipeline, bundle_root: str, moving: str = "", moving_label: str = ""
    ) -> None:
        if bool(moving) != bool(moving_label):
            raise InputError("moving and moving_label go together")
        self.pipeline = pipeline
        self.moving = moving or Path(bundle_root, _ATLAS)
        self.moving_label = moving_label or Path(bundle_root, _ATLAS_LABEL)

    def __call__(self, inputs: MetaTensor, network: Any = None, *args: Any, **kwargs: Any) -> MetaTensor:  # type: ignore[override]
        """`inputs` is one `(1, 1, I, J, K)` image."""
        given = PairInputs.read(inputs, self.moving, moving_label=self.moving_label)
        labels = self.pipeline(given.fixed, given.moving).warp_labels(given.moving_label)
        # The app writes what it is given, and viewers expect a small integer type.
        smallest = np.promote_types(*(np.min_scalar_type(int(value)) for value in (labels.min(), labels.max())))
        labels = labels.astype(np.int32 if smallest in (np.uint16, np.uint32) and labels.max() < 2**31 else smallest)
        return MetaTensor(torch.from_numpy(np.ascontiguousarray(labels))[None, None], meta=dict(inputs.meta))


class LabelsForClientd(MapTransform):
    """Keeps each label under its name, in the type that the request asks for.

    3D Slicer, known by asking for uint8 in NRRD, gives the i-th name to the value i whatever the names' ids are. So it
    gets the labels numbered that way. Every other client gets the ids themselves.

    Args:
        keys: of the label maps.
        names: a JSON object from ids to names.
    """

    def __init__(self, keys: KeysCollection, names: str) -> None:
        super().__init__(keys)
        self.names = {int(label): name.lower() for label, name in json.loads(names).items()}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            labels = convert_to_tensor(data[key], track_meta=True)
            found, places = labels.as_tensor().long().unique(return_inverse=True)
            # An earlier visit can have ids that the atlas lacks.
            ids = [*sorted(self.names), *(label for label in found.tolist() if label and label not in self.names)]
            values = dict(zip(ids, ids, strict=True))
            if (data.get("result_dtype"), data.get("result_extension")) == ("uint8", ".nrrd"):
                values = {label: place for place, label in enumerate(ids, 1)}
                data[key] = like(places.new_tensor([values.get(label, 0) for label in found.tolist()])[places], labels)
            kind = data.get("result_dtype")
            if kind and any(np.array(value).astype(kind) != value for value in values.values()):
                raise InputError(f"the labels do not fit the result_dtype {kind}")
            names = {self.names.get(label, f"label_{label}"): value for label, value in values.items()}
            data["result"] = {**data.get("result", {}), "label_names": names}
        return data


def install(
    bundle: str, app: Path, atlas: str, atlas_label: str, label_names: str | None = None, name: str | None = None
) -> Path:
    """Copy a bundle and an atlas into the app, and return the model's folder."""
    name = name or find_bundle(bundle).resolve().name
    if not (app / "main.py").is_file():
        raise InputError(f"{app}: not a MONAI Label app; get one with monailabel apps --download --name monaibundle")
    if not re.fullmatch(r"\w[\w-]*", name) or any(word in name.lower() for word in _OTHER_TASKS):
        raise InputError(
            f"model name {name}: give a --name of letters, digits and _, without {', '.join(_OTHER_TASKS)}"
        )
    given = PairInputs.read(atlas, atlas, moving_label=atlas_label)
    assert given.moving_label is not None
    names = _label_names([int(label) for label in np.unique(given.moving_label.array) if label], label_names)
    with copied_bundle(bundle, app / "model" / name) as folder:
        (folder / "atlas").mkdir()
        for path, scan in ((_ATLAS, given.moving), (_ATLAS_LABEL, given.moving_label)):
            write_image(folder / path, scan.array, scan.grid)
        write_json(folder / INFERENCE, read_json(folder / INFERENCE) | _inference_config(names))
        write_json(folder / METADATA, _labeling_metadata(read_json(folder / METADATA), names))
        if (folder / TRAIN).exists():
            write_json(folder / TRAIN, _training_config(read_json(folder / TRAIN)))
    return app / "model" / name


def next_run(bundle_root: str) -> str:
    """A new folder for a training that the app starts; its scans have changed since any earlier one."""
    rank_zero = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
    folders = (Path(bundle_root, "runs", str(number)) for number in itertools.count(1))
    chosen = [str(next(folder for folder in folders if not folder.exists())) if rank_zero else ""]
    if torch.distributed.is_initialized():
        torch.distributed.broadcast_object_list(chosen)
    return chosen[0]


def adopt(run: str, bundle_root: str) -> None:
    """Serve a finished run's weights from now on. Those served so far are kept in that run's folder."""
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        served = Path(bundle_root, WEIGHTS)
        for source, target in ((served, Path(run, "training", "weights_before.pt")), (Path(run, WEIGHTS), served)):
            with staged(target) as scratch:
                shutil.copyfile(source, scratch)


def _inference_config(names: dict[str, str]) -> dict[str, Any]:
    return {
        "progress": False,
        "displayable_configs": {"moving": "", "moving_label": ""},
        "preprocessing": {
            "_target_": "Compose",
            "transforms": [{"_target_": "LoadImaged", "keys": "image", "ensure_channel_first": True}],
        },
        "inferer": {
            "_target_": "monai_ext.monai_label.LabelPropagation",
            "pipeline": "@pipeline",
            "bundle_root": "@bundle_root",
            "moving": "@displayable_configs#moving",
            "moving_label": "@displayable_configs#moving_label",
        },
        # As text, because MONAI would take a name such as "$1" or "@a" for code.
        "postprocessing": {
            "_target_": "Compose",
            "transforms": [
                {"_target_": "monai_ext.monai_label.LabelsForClientd", "keys": "pred", "names": json.dumps(names)}
            ],
        },
    }


def _label_names(ids: list[int], label_names: str | None) -> dict[str, str]:
    given = read_label_names(label_names) if label_names else {}
    names = {str(label): f"label_{label}" for label in ids} | {str(key): label.name for key, label in given.items()}
    if len({"background", *(text.lower() for text in names.values())}) <= len(names):
        raise InputError(f"--label_names {label_names}: two labels have the same name, or one is named background")
    return names


def _labeling_metadata(metadata: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """The app takes the label names from the first output's channels."""
    formats = metadata["network_data_format"]
    shape = {"num_channels": 1, "spatial_shape": ["*", "*", "*"]}
    image = formats["inputs"]["image"] | shape | {"value_range": [], "channel_def": {"0": "image"}}
    pred = formats["outputs"]["pred"] | shape | {"format": "segmentation", "channel_def": {"0": "background", **names}}
    return metadata | {
        "description": f"Propagates an atlas's or an earlier visit's labels, by the {metadata['name']} bundle.",
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": pred}},
    }


def _training_config(config: dict[str, Any]) -> dict[str, Any]:
    """The app gives the scans and the epochs. Each training fine-tunes the served weights, and then replaces them."""
    config.pop("split", None)
    config["train"]["dataset"]["data"] = config["validate"]["dataset"]["data"] = []
    # The app's own handler would put the old weights back between the stages.
    config["train"]["trainer"] |= {"max_epochs": config["registration_epochs"], "handlers": []}
    return config | {
        "max_epochs": "@train#trainer#max_epochs",
        "finetune": True,
        "num_workers": 0,
        "network": "@network_def",
        "output_dir": "$monai_ext.monai_label.next_run(@bundle_root)",
        "run": ["$monai_ext.monai_label.adopt(@job.run(), @bundle_root)"],
    }
