"""Finding the scans of a data set, in the layouts that users have."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypedDict

from monai_ext.data.columns import PAIR_ALIASES, is_pair_header, known_columns
from monai_ext.data.landmarks import Learn2RegPoints
from monai_ext.errors import InputError
from monai_ext.io.dicom.files import STRUCTURES, class_of, dicom_files, is_dicom_name
from monai_ext.io.json_files import read_json
from monai_ext.io.tables import read_table

_SUFFIX = re.compile(r"\.(nii|nii\.gz|nrrd|nhdr|mha|mhd)$", re.IGNORECASE)
_LABEL_ENDING = re.compile(r"[-_.](labels?|seg|segmentation|mask)$", re.IGNORECASE)
_ANNOTATIONS = ("label", "mask", "landmarks")


class Entry(TypedDict, total=False):
    """One scan. Only `image` is required, as in MONAI's data lists.

    Attributes:
        image: its path.
        label: the path of its label map.
        mask: the path of the mask of the voxels that are to steer a registration.
        landmarks: the path of its table of points.
        landmarks_are_indices: whether bare columns there are voxel indices, as Learn2Reg's are.
        patient: shared by the visits of one patient.
        partners: the images to register to it, if the data set lists its pairs.
    """

    image: str
    label: str | None
    mask: str
    landmarks: str
    landmarks_are_indices: bool
    patient: str
    partners: list[str]


def list_scans(dataset: str | Path | None) -> list[Entry]:
    """List a folder, a Decathlon or Learn2Reg JSON file, or a CSV of pairs or of scans; see docs/training.md."""
    if not isinstance(dataset, (str, Path)) or dataset == "":
        raise InputError(f"--dataset_dir must be a folder, a JSON file or a CSV file, got {dataset!r}")
    path = Path(os.path.abspath(dataset))
    if not path.exists():
        raise InputError(f"{dataset}: no such folder or file")
    entries = _from_folder(path) if path.is_dir() else _from_file(path)
    if not entries:
        raise InputError(f"{dataset}: no scans found; expected images/ and optionally labels/, or a JSON or CSV list")
    for entry in entries:
        for file in filter(None, (entry["image"], entry.get("label"), entry.get("mask"), entry.get("landmarks"))):
            if not Path(file).exists():
                raise InputError(f"{file}: no such file, though {dataset} lists it")
    return entries


def landmarks_of(entry: Entry) -> str | Learn2RegPoints:
    """A scan's points, as `read_landmarks` takes them."""
    return Learn2RegPoints(entry["landmarks"]) if entry.get("landmarks_are_indices") else entry["landmarks"]


def scan_name(path: str | Path) -> str:
    """A scan's file name without its extension."""
    return _SUFFIX.sub("", Path(path).name)


def scans_in(folder: Path) -> list[Path]:
    """The image files and DICOM series at any depth, leaving out hidden files."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith("."):
            found += scans_in(path) or ([path] if _is_dicom_folder(path) else [])
        elif _SUFFIX.search(path.name) and not path.name.startswith("."):
            found.append(path)
    return found


def _is_dicom_folder(folder: Path) -> bool:
    def is_dicom(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"

    return any(is_dicom(path) for path in folder.iterdir() if path.is_file())


def _from_file(path: Path) -> list[Entry]:
    return _from_json(path) if path.suffix.lower() == ".json" else _from_table(path)


def _from_folder(folder: Path) -> list[Entry]:
    lists = [*folder.glob("[!.]*dataset.json"), *folder.glob("dataset.json")]
    lists = [path for path in lists if "training" in read_json(path)]
    lists += [path for path in folder.glob("[!.]*.[cC][sS][vV]") if _is_scan_table(path)]
    if len(lists) > 1:
        names = " and ".join(path.name for path in lists)
        raise InputError(f"{folder}: both {names} list scans; give one of them as --dataset_dir")
    if lists:
        return _from_file(lists[0])
    for images, labels in (("images", "labels"), ("imagesTr", "labelsTr")):
        if (folder / images).is_dir():
            return _beside_labels(folder / images, folder / labels)
    entries = _with_labels_among(folder, [path for path in scans_in(folder) if path.parent == folder])
    for patient in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        if (patient / "images").is_dir():
            visits = _beside_labels(patient / "images", patient / "labels")
        else:
            visits = _with_labels_among(patient, scans_in(patient))
        entries += [Entry(**{**visit, "patient": patient.name}) for visit in visits]
    return entries


def _beside_labels(images: Path, labels: Path) -> list[Entry]:
    entries = _matched(images, scans_in(images), labels, _labels_in(labels, images) if labels.is_dir() else [])
    for entry in entries:
        patient, *rest = Path(entry["image"]).relative_to(images).parts
        if rest:
            entry["patient"] = patient
    return entries


def _labels_in(labels: Path, images: Path) -> list[Path]:
    """An RTSTRUCT or SEG has its image's name itself, unless its folder has that of a DICOM series."""
    found = [path for path in scans_in(labels) if path.is_file()]
    series = {labels / path.relative_to(images) for path in scans_in(images)}
    for folder in (labels, *(path for path in scans_in(labels) if path.is_dir())):
        files = [] if folder in series else dicom_files(folder, "[!.]*.[dD][cC][mM]")
        files = [path for path in files if class_of(path) in STRUCTURES]
        is_named = folder == labels or (images / folder.relative_to(labels)).is_dir()
        found += files if files and is_named else [folder] * (folder != labels)
    return found


def _with_labels_among(folder: Path, files: list[Path]) -> list[Entry]:
    labels = [path for path in files if _LABEL_ENDING.search("_" + scan_name(path))]
    return _matched(folder, [path for path in files if path not in labels], folder, labels)


def _matched(image_root: Path, images: list[Path], label_root: Path, labels: list[Path]) -> list[Entry]:
    """A label map has its image's name, with or without an ending such as `_seg`."""
    entries: dict[Path, Entry] = {}
    for path in images:
        key = path.parent.relative_to(image_root) / scan_name(path)
        if key in entries:
            raise InputError(f"{path}: {entries[key]['image']} has the same name")
        entries[key] = Entry(image=str(path))
    for path in labels:
        own = path.stem if is_dicom_name(path) and path.is_file() else scan_name(path)
        bare = _LABEL_ENDING.sub("", own)
        # nnU-Net numbers the channels of its images.
        keys = [path.parent.relative_to(label_root) / name for name in (own, bare, f"{bare}_0000")]
        entry = next((entries[key] for key in keys if key in entries), None)
        if entry is None or "label" in entry:
            raise InputError(f"{path}: " + ("its image has another label map" if entry else "no image has its name"))
        entry["label"] = str(path)
    return list(entries.values())


def _from_json(path: Path) -> list[Entry]:
    listed = read_json(path)
    try:
        scans = [scan if isinstance(scan, dict) else {"image": scan} for scan in listed["training"]]
        rows = [{key: str(value or "") for key, value in scan.items()} for scan in scans]
        keys = {key: "" for row in rows for key in row}
        rows = rows and known_columns(path, [keys | row for row in rows], ["image", *_ANNOTATIONS, "patient"], {})
        pairs = [
            {role: pair[role] for role in ("fixed", "moving")} for pair in listed.get("training_paired_images", [])
        ]
        entries = _from_rows(path, rows + pairs)
    except (KeyError, TypeError) as error:
        raise InputError(f'{path}: expected a "training" list whose items have an "image"') from error
    for entry in entries:
        if "landmarks" in entry:
            entry["landmarks_are_indices"] = True
    return entries


def _is_header(titles: list[str]) -> bool:
    return "image" in titles or is_pair_header(titles)


def _is_scan_table(path: Path) -> bool:
    try:
        return read_table(path, _is_header) is not None
    except InputError:  # Other tables lie beside the scans too.
        return False


def _from_table(path: Path) -> list[Entry]:
    rows = read_table(path, _is_header)
    if rows is None:
        raise InputError(f"{path}: expected a header with the columns fixed and moving, or with the column image")
    if not rows:
        return []
    of_pairs = [role + kind for role in ("fixed", "moving") for kind in ("", *(f"_{kind}" for kind in _ANNOTATIONS))]
    known = of_pairs if is_pair_header(list(rows[0])) else ["image", *_ANNOTATIONS]
    aliases = PAIR_ALIASES | {"patient_id": "patient", "subject": "patient"}
    return _from_rows(path, known_columns(path, rows, [*known, "patient"], aliases))


def _from_rows(source: Path, rows: list[dict[str, str]]) -> list[Entry]:
    entries: dict[str, Entry] = {}

    def add(row: dict[str, str], column: str, prefix: str) -> Entry:
        if not row[column]:
            raise InputError(f"{source}: a row has no {column} file")
        image = os.path.abspath(source.parent / row[column])
        entry = entries.setdefault(image, Entry(image=image))
        for kind in _ANNOTATIONS:
            if row.get(prefix + kind):
                path = os.path.abspath(source.parent / row[prefix + kind])
                if entry.setdefault(kind, path) != path:  # type: ignore[misc]
                    raise InputError(f"{source}: it gives two {kind} files for {row[column]}")
        if row.get("patient") and entry.setdefault("patient", row["patient"]) != row["patient"]:
            raise InputError(f"{source}: it gives two patients for {row[column]}")
        return entry

    for row in rows:
        if "fixed" in row:
            fixed, moving = (add(row, role, f"{role}_") for role in ("fixed", "moving"))
            fixed.setdefault("partners", []).append(moving["image"])
        else:
            add(row, "image", "")
    return list(entries.values())
