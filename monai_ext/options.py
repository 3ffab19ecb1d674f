"""The options of a registration, each declared here and nowhere else.

The command line, a cohort's columns and a bundle's `job` all follow these fields. Nothing slow is imported.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import Field, dataclass, fields
from dataclasses import field as dataclass_field
from pathlib import Path
from typing import Any

from monai_ext.errors import InputError

IMAGE_INTERPOLATIONS, LABEL_INTERPOLATIONS = ("linear", "cubic", "nearest"), ("nearest", "smooth")
"""The first of each is the default."""
FORMATS = ("nii.gz", "nrrd", "mha")
_LARGEST_FLOAT32 = 3.4e38


def _option(about: str, default: Any = None, *, per_pair: bool = True, choices: tuple[str, ...] = ()) -> Any:
    return dataclass_field(default=default, metadata={"about": about, "per_pair": per_pair, "choices": choices})


def _shared(about: str, default: Any = None, choices: tuple[str, ...] = ()) -> Any:
    return _option(about, default, per_pair=False, choices=choices)


@dataclass(frozen=True)
class BundleOptions:
    """Which bundle registers, and how."""

    bundle: str | Path = _shared(
        "general, abdomen, abdomen_ct, abdomen_mr, prostate_mr, or a bundle's folder.", "general"
    )
    fast: bool = _shared("leave out the refinement at full resolution.", False)
    best: bool = _shared("take several times as long, for a more accurate result.", False)
    device: str | None = _shared("such as cpu or cuda:1; by default CUDA if there is one.")

    def settings(self) -> dict[str, Any]:
        """The arguments for `Registrar`. A preset that is off is left to the bundle."""
        return {name: value for name, value in vars(self).items() if value is not False}


@dataclass(frozen=True)
class PairOptions:
    """The files and options of one registration. Relative input paths start at `dataset_dir`."""

    fixed: str | Path = _option("the scan whose grid the outputs are on; NIfTI, NRRD, MetaImage or a DICOM folder.")
    moving: str | Path = _option("the scan that is warped.")
    output_dir: str | Path = _shared("the folder for the results.")
    fixed_label: str | Path | None = _option("a label map to score the warped one against.")
    moving_label: str | Path | None = _option("a label map to warp along.")
    fixed_mask: str | Path | None = _option("only the fixed scan's voxels inside it steer the result.")
    moving_mask: str | Path | None = _option("the same for the moving scan.")
    fixed_landmarks: str | Path | None = _option("a CSV or 3D Slicer file of points, to score the result.")
    moving_landmarks: str | Path | None = _option("the corresponding points.")
    fixed_series: int | None = _option("which series of a DICOM folder, counted from 1.")
    moving_series: int | None = _option("the same for the moving scan.")
    fixed_volume: int | None = _option("which volume of a 4D scan, counted from 1.")
    moving_volume: int | None = _option("the same for the moving scan.")
    initial: str | Path | None = _option("start from this field or ITK transform, instead of searching for a start.")
    field: str | Path | None = _shared("check this field or ITK transform, from any tool, instead of registering.")
    steer: str | None = _shared("let these steer the result:", choices=("labels", "landmarks", "both"))
    stop_after: str | None = _shared("do not deform, but end with this fit:", choices=("rigid", "affine"))
    stiffness: float = _shared("multiplies the stiffness that is chosen for the pair; above 1 is smoother.", 1.0)
    uncertainty: bool = _shared("also write the error to expect, in millimeters.", False)
    volume_change: bool = _shared("also write the local growth from the moving to the fixed scan, in per cent.", False)
    dataset_dir: str | Path = _shared("where relative input paths start.", ".")
    fill: float | None = _shared("the value outside the moving scan, or nan; by default air for a CT, and else 0.")
    interpolation: str = _shared("of the warped image:", "linear", IMAGE_INTERPOLATIONS)
    label_interpolation: str = _shared("of the warped labels:", "nearest", LABEL_INTERPOLATIONS)
    reference: str | Path | None = _shared("an image in the fixed scan's space, with the grid for the warped outputs.")
    format: str = _shared("of the images that are written:", "nii.gz", FORMATS)
    label_names: str | None = _shared('such as "1=spleen,6=liver", or a JSON file or a color table.')
    fixed_channel2: str | Path | None = _option("a further image of the fixed visit, such as ADC, to match too.")
    moving_channel2: str | Path | None = _option("the same kind of image of the moving visit.")
    fixed_channel3: str | Path | None = _option("a third image of the fixed visit.")
    moving_channel3: str | Path | None = _option("the same kind of image of the moving visit.")

    def files(self) -> dict[str, Path]:
        """The inputs that were given."""
        names = (*FILES, "label_names") if names_a_file(self.label_names) else FILES
        return {name: Path(self.dataset_dir, getattr(self, name)) for name in names if getattr(self, name) is not None}

    def channel_files(self) -> list[tuple[Path | None, Path | None]]:
        """The fixed and the moving file of each further channel that has either."""
        files = self.files()
        pairs = [(files.get(f"fixed_channel{number}"), files.get(f"moving_channel{number}")) for number in (2, 3)]
        return [pair for pair in pairs if any(pair)]

    def check_options(self) -> None:
        """Refuse what can be refused without reading a file."""
        check_values(**vars(self))
        if self.fixed_label and not self.moving_label:
            raise InputError("--fixed_label needs --moving_label to be compared with")
        if not all(map(all, self.channel_files())):
            raise InputError("--fixed_channel2 and --moving_channel2 go together, and so do those of channel 3")
        if self.field and self.initial:
            raise InputError("--field registers nothing, so it cannot start from --initial")


def check_values(**values: Any) -> None:
    """Refuse a value that its option does not take."""
    for option in fields(PairOptions):
        if option.name in values:
            _check(option, values[option.name])


def _check(option: Field[Any], value: Any) -> None:
    kind, choices = str(option.type), option.metadata["choices"]
    if value is None:
        if "None" not in kind:
            raise InputError(f"--{option.name} is required")
    elif "Path" in kind and (not isinstance(value, (str, Path)) or value == ""):
        raise InputError(f"--{option.name} must be a path, got {value!r}; put ./ before a name that is a number")
    elif "bool" in kind and not isinstance(value, bool):
        raise InputError(f"--{option.name} must be True or False, got {value!r}")
    elif option.name == "fill":
        fill_value(value)
    elif kind == "float" and (
        isinstance(value, bool) or not isinstance(value, (int, float)) or not 0.01 <= value <= 1000
    ):
        raise InputError(f"--{option.name} must be a number from 0.01 to 1000, got {value!r}")
    elif choices:
        check_choice(option.name, value, choices)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"--{name} must be one of {', '.join(choices)}, got {value!r}")


def fill_value(value: Any) -> float:
    """The command line gives NaN as text."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and not abs(float(value)) > _LARGEST_FLOAT32:
            return float(value)
    raise InputError(f"--fill must be a number or nan, got {value!r}")


def names_a_file(label_names: Any) -> bool:
    """Rather than the names themselves, as in `1=spleen,6=liver`."""
    return isinstance(label_names, Path) or (isinstance(label_names, str) and not re.match(r"[^=/\\]*=", label_names))


def split_options(options: dict[str, Any]) -> tuple[BundleOptions, dict[str, Any]]:
    """Those of the bundle, and the rest. An unknown one is refused."""
    of_bundle = [option.name for option in fields(BundleOptions)]
    for name in options.keys() - {*of_bundle, *NAMES}:
        raise InputError(f"{name}: not an option of a registration")
    rest = {name: value for name, value in options.items() if name not in of_bundle}
    return BundleOptions(**{name: options[name] for name in of_bundle if name in options}), rest


NAMES = tuple(option.name for option in fields(PairOptions))
FILES = tuple(one.name for one in fields(PairOptions) if "Path" in str(one.type) and not one.name.endswith("_dir"))
COLUMNS = tuple(option.name for option in fields(PairOptions) if option.metadata["per_pair"])
"""What a cohort's table gives for each pair."""
