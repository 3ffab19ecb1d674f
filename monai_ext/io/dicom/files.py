"""Telling DICOM files apart, and taking values from their headers."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from monai_ext.errors import InputError
from monai_ext.io.decoding import decoding

_STORAGE = "1.2.840.10008.5.1.4.1.1."
RTDOSE, RTSTRUCT, SEG, LABEL_MAP_SEG = (_STORAGE + end for end in ("481.2", "481.3", "66.4", "66.7"))
SPATIAL_REGISTRATION, DEFORMABLE_REGISTRATION = _STORAGE + "66.1", _STORAGE + "66.3"
STRUCTURES, REGISTRATIONS = (RTSTRUCT, SEG, LABEL_MAP_SEG), (SPATIAL_REGISTRATION, DEFORMABLE_REGISTRATION)
SCREEN_CAPTURES = tuple(_STORAGE + end for end in ("7", "7.1", "7.2", "7.3", "7.4"))
_UNDEFINED_LENGTH = 0xFFFFFFFF
_OTHER_FORMATS = (".nii", ".gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".hdr", ".raw")


def is_dicom_name(path: str | Path) -> bool:
    """Whether an output's name asks for DICOM."""
    return Path(path).suffix.lower() == ".dcm"


def is_dicom(path: Path) -> bool:
    """By its first bytes, since DICOM files have any name. Old ones lack the preamble, and begin with their tags."""
    if path.suffix.lower() in _OTHER_FORMATS or not path.is_file():
        return False
    with decoding(path), path.open("rb") as file:
        start = file.read(132)
    begins_with_a_tag = start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0"
    return start[128:] == b"DICM" or (begins_with_a_tag and not path.with_suffix(".hdr").exists())


def dicom_files(folder: Path, pattern: str = "**/[!.]*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if is_dicom(path))


@contextmanager
def tolerant() -> Iterator[None]:
    """Real headers bend the rules, and pydicom's complaints about them would quote their values."""
    from pydicom import config

    with config.disable_value_validation(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def opened(path: Path, **options: Any) -> Iterator[Any]:
    """Yield a file's dataset. pydicom parses values as they are used, so any failure in the block names the file."""
    import pydicom

    with decoding(path, "DICOM file"), tolerant():
        data = pydicom.dcmread(path, force=True, **options)
        last: Any = max(data.values(), key=lambda element: element.tag)
        if last.is_raw and last.value is not None and len(last.value) < last.length < _UNDEFINED_LENGTH:
            raise EOFError("it is truncated")
        yield data


def read_start(path: Path, last_tag: int) -> Any:
    """A file's dataset up to a tag."""
    from pydicom.filereader import read_partial

    with path.open("rb") as file:
        return read_partial(file, lambda tag, *_: int(tag) > last_tag, force=True)


def class_of(path: Path) -> str:
    """The SOP class of a DICOM file, and nothing for any other or a damaged one."""
    with suppress(InputError), decoding(path):
        if is_dicom(path):
            with tolerant():
                return sop_class(read_start(path, 0x00080016))
    return ""


def sop_class(data: Any) -> str:
    return text(data, "SOPClassUID") or text(data.file_meta, "MediaStorageSOPClassUID")


def find_object(source: Any, classes: tuple[str, ...]) -> Path | None:
    """`source` if it is a file of one of these classes, or the only such file in it if it is a folder."""
    if not isinstance(source, (str, os.PathLike)):
        return None
    path = Path(source)
    found = [file for file in (dicom_files(path) if path.is_dir() else [path]) if class_of(file) in classes]
    if len(found) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in found[:5])
        raise InputError(f"{path}: it holds {len(found)} files that could be meant; give one of them ({names})")
    return found[0] if found else None


def text(data: Any, keyword: str) -> str:
    """An ASCII value as it is stored, which is many times quicker than through pydicom's types; empty if absent."""
    element = data.get_item(_tag(keyword))
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip("\0 ")
    return "" if value is None else "\\".join(map(str, value)) if element.VM > 1 else str(value)


def numbers(data: Any, keyword: str) -> np.ndarray:
    """Those of a decimal or integer string; none if it is absent."""
    stored = text(data, keyword)
    values = np.array(stored.split("\\") if stored else [], float)
    if not np.isfinite(values).all():
        raise ValueError(f"its {keyword} is not finite")
    return values


def number(data: Any, keyword: str, default: float = 0) -> float:
    stored = text(data, keyword)
    return float(stored.partition("\\")[0]) if stored else default


def short(data: Any, keyword: str, default: int = 0) -> int:
    """An unsigned short."""
    element = data.get_item(_tag(keyword))
    if element is None or not isinstance(element.value, bytes):
        return default if element is None or element.value is None else int(element.value)
    return int.from_bytes(element.value, "little" if element.is_little_endian else "big")


@cache
def _tag(keyword: str) -> Any:
    from pydicom.tag import Tag

    return Tag(keyword)
