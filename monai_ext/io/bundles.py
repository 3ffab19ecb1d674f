"""Finding, checking and copying a bundle's folder."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.io.checkpoints import read_checkpoint
from monai_ext.io.json_files import read_json
from monai_ext.io.writing import staged

INFERENCE, TRAIN, METADATA = (Path("configs", f"{name}.json") for name in ("inference", "train", "metadata"))
LABEL_TRAIN = Path("configs", "monailabel_train.json")
WEIGHTS = Path("models", "model.pt")
CARD, TERMS = Path("docs", "README.md"), Path("docs", "data_license.txt")
FORMAT_VERSION = 1
"""Of a bundle's configs and weights. Every release opens all earlier ones."""


def find_bundle(bundle: str | Path) -> Path:
    """Return the folder of a shipped bundle, given its bare name, or of any other, given its path."""
    shipped = {folder.name: folder for folder in sorted(_home().iterdir()) if (folder / INFERENCE).is_file()}
    if isinstance(bundle, str) and bundle in shipped:
        if Path(bundle, INFERENCE).is_file() and not shipped[bundle].samefile(bundle):
            raise InputError(
                f"bundle {bundle}: both a shipped bundle and a folder here; write ./{bundle} for the folder"
            )
        return shipped[bundle]
    if Path(bundle, "training").is_dir() and not Path(bundle, WEIGHTS).exists():
        raise InputError(f"bundle {bundle}: its training has not finished; repeat the command to resume it")
    if not Path(bundle, INFERENCE).is_file():
        raise InputError(f"bundle {bundle}: neither one of {', '.join(shipped)} nor a folder with {INFERENCE}")
    check_format(Path(bundle))
    return Path(bundle)


def find_general() -> Path:
    """The shipped `general`, even where a folder of the user's has that name."""
    return _home() / "general"


def _home() -> Path:
    package = Path(__file__).parent.parent
    # A wheel holds the bundles inside the package; a checkout holds them beside it.
    return package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"


def bundle_name(root: Path) -> str:
    """As its metadata gives it."""
    return str(read_json(root / METADATA).get("name", "unnamed")) if (root / METADATA).is_file() else "unnamed"


def has_weights(root: Path) -> bool:
    """`general` has a file of weights, as MONAI requires, but nothing in it."""
    try:
        return bool(read_checkpoint(root / WEIGHTS))
    except InputError:
        return False


def check_format(root: Path) -> None:
    """Refuse a bundle that a later release wrote."""
    version = read_json(root / METADATA).get("monai_ext_format", 1) if (root / METADATA).is_file() else 1
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(f"bundle {root}: it has format {version}, and needs a later release of monai_ext")


@contextmanager
def copied_bundle(bundle: str | Path, destination: Path) -> Iterator[Path]:
    """Yield a copy to adjust, which appears as `destination` only if the block completes."""
    source = find_bundle(bundle)
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise InputError(f"{destination}: it already exists; remove it, or choose another name")
    with staged(destination) as copy:
        # A run's `training` folder and MONAI Label's own config name the data, and stay behind.
        for path in (*source.glob("LICENSE"), *(source.glob("*/**/*"))):
            name = path.relative_to(source)
            if path.is_file() and name.parts[0] in ("LICENSE", "configs", "docs", "models") and name != LABEL_TRAIN:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy / name)
        yield copy


def copy_bundle(bundle: str | Path, destination: Path) -> None:
    """Copy a bundle into a new folder."""
    with copied_bundle(bundle, destination):
        pass
