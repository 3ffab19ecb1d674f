"""Choosing and stacking the slices of a DICOM folder. ITK decodes them; only geometry and voxels are kept."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from monai_ext.errors import InputError
from monai_ext.io.itk_images import placement, read_header, voxels

_SAME_PLACE_MM = 0.01
_UNEVEN_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class _Slice:
    path: Path
    shape: tuple[int, ...]
    affine: np.ndarray
    tags: dict[str, str]

    def number(self, tag: str) -> float:
        return float(self.tags.get(tag) or 0)


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """One series: for each of its `volumes`, the slices' files in order, and their common place."""

    volumes: list[list[Path]]
    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def find(cls, folder: Path, series: int | None, option: str) -> DicomSeries:
        """The folder's only series, or the `series`-th of those that a refusal lists. `option` is how to give that."""
        stacks = _stacks(folder)
        if series is None and len(stacks) == 1:
            series = 1
        if series is None or not 1 <= series <= len(stacks):
            listed = "; ".join(
                f"{place}: {stack[0].tags.get('0008|0060', '')} series number {stack[0].number('0020|0011'):g}, "
                f"{len(stack)} slices of {stack[0].shape[0]}x{stack[0].shape[1]}"
                for place, stack in enumerate(stacks, 1)
            )
            raise InputError(f"{folder}: it holds {len(stacks)} DICOM series; choose one with {option} ({listed})")
        return cls._from_stack(folder, stacks[series - 1])

    @classmethod
    def _from_stack(cls, folder: Path, stack: list[_Slice]) -> DicomSeries:
        in_plane = stack[0].affine[:3, :2]
        normal = np.cross(*in_plane.T) / np.linalg.norm(np.cross(*in_plane.T))
        stack = sorted(stack, key=lambda one: float(one.affine[:3, 3] @ normal))
        heights = np.array([one.affine[:3, 3] @ normal for one in stack])
        starts = [0, *(1 + np.flatnonzero(np.diff(heights) > _SAME_PLACE_MM)), len(stack)]
        places = [
            sorted(stack[start:stop], key=lambda one: (one.number("0020|0012"), one.number("0020|0013")))
            for start, stop in itertools.pairwise(starts)
        ]
        if len(places) < 2:
            raise InputError(f"{folder}: not a 3D image; all its slices lie at one place")
        origins = np.array([place[0].affine[:3, 3] for place in places])
        step = (origins[-1] - origins[0]) / (len(places) - 1)
        errors = np.linalg.norm(origins - origins[0] - np.arange(len(places))[:, None] * step, axis=1)
        if errors.max() > _UNEVEN_SHARE * np.linalg.norm(step):
            gaps = np.diff(origins @ normal)
            raise InputError(
                f"{folder}: slices are missing or unevenly spaced; "
                f"they lie {gaps.min():.2f} to {gaps.max():.2f} mm apart"
            )
        if len({len(place) for place in places}) > 1:
            raise InputError(f"{folder}: slices are missing; some places have more of them than others")
        # Positions are stored with few digits, which is not a tilt.
        if np.linalg.norm(np.cross(step, normal)) * len(places) < 0.1 * np.linalg.norm(in_plane, axis=0).min():
            step = normal * (step @ normal)
        volumes = [[one.path for one in volume] for volume in zip(*places, strict=True)]
        shape = (*stack[0].shape[:2], len(places), len(volumes))
        return cls(volumes, shape, from_matvec(np.column_stack([in_plane, step]), origins[0]))

    def read(self) -> np.ndarray:
        """Return `(I, J, K, volumes)`, with each slice's own slope and intercept applied."""
        slices = [voxels(read_header(path, "GDCMImageIO").Execute()).T for volume in self.volumes for path in volume]
        if slices[0].ndim != 3:
            raise ValueError("its pixels are in color")
        return np.concatenate(slices).reshape(self.shape[::-1]).T


def _stacks(folder: Path) -> list[list[_Slice]]:
    """The slices of each series, size and orientation. A lone slice, such as a localizer, counts only if it is all."""
    stacks: list[list[_Slice]] = []
    for one in {one.tags.get("0008|0018", "") + str(one.affine): one for one in _slices(folder)}.values():
        for stack in stacks:
            is_alike = stack[0].shape == one.shape and np.allclose(stack[0].affine[:, :2], one.affine[:, :2], atol=1e-3)
            if is_alike and stack[0].tags.get("0020|000e") == one.tags.get("0020|000e"):
                stack.append(one)
                break
        else:
            stacks.append([one])
    if not stacks:
        raise InputError(f"{folder}: a folder without DICOM slices")
    stacks.sort(key=lambda stack: (stack[0].number("0020|0011"), stack[0].tags.get("0020|000e", "")))
    return [stack for stack in stacks if len(stack) > 1] or stacks[:1]


def _slices(folder: Path) -> Iterator[_Slice]:
    unreadable, classes = [], set()
    for path in sorted(path for path in folder.rglob("[!.]*") if path.is_file()):
        try:
            header = read_header(path, "GDCMImageIO")
        except RuntimeError:  # Indexes, reports and viewers lie among the slices.
            unreadable.append(path)
            continue
        wanted = (
            "0008|0016",
            "0008|0018",
            "0008|0060",
            "0020|000e",
            "0020|0011",
            "0020|0012",
            "0020|0013",
            "0020|0032",
        )
        tags = {tag: header.GetMetaData(tag).strip("\0 ") for tag in wanted if header.HasMetaDataKey(tag)}
        if "0020|0032" in tags and header.GetSize()[2] == 1:
            classes.add(tags.get("0008|0016", "").encode())
            yield _Slice(path, header.GetSize(), placement(header), tags)
        elif header.GetSize()[2] > 1 and tags.get("0008|0060") in ("CT", "MR", "PT"):
            raise InputError(f"{path}: multi-frame DICOM is not read; convert it to NIfTI")
    for path in unreadable:
        with path.open("rb") as file:
            start = file.read(256)
        if start[128:132] == b"DICM" and any(kind in start for kind in classes if kind):
            raise InputError(f"{path}: this slice is damaged or truncated")
