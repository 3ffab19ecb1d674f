"""Choosing a scan among DICOM files, and stacking its frames."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry.slices import Slices
from monai_ext.io.decoding import decoding
from monai_ext.io.dicom.files import (
    REGISTRATIONS,
    RTDOSE,
    STRUCTURES,
    class_of,
    dicom_files,
    short,
    sop_class,
    text,
    tolerant,
)
from monai_ext.io.dicom.frames import Frame, Instance, read_header, scan_frames
from monai_ext.io.dicom.gaps import lacks_slices
from monai_ext.io.dicom.pixels import read_values
from monai_ext.terminal import notify

BY_FILE = "the path of one of its files"
"""How a series is chosen where no option counts them."""
_SAME_PLACE_MM = 0.01
_MOST_SCOUT_SLICES = 9
Stack = list[Frame]
"""The frames of one series, size and orientation."""


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """One scan or dose: for each of its `volumes` the frames in order, and where they lie.

    `given_volume`, counted from 1, is the one that was named by a file that holds it alone.
    """

    volumes: list[list[Frame]]
    slices: Slices
    given_volume: int | None = None

    @classmethod
    def find(cls, path: Path, series: int | None, option: str) -> DicomSeries:
        """The scan that a file is part of; or a folder's only one, or the `series`-th of those that a refusal lists.

        `option` is how a user gives `series`.
        """
        folder = _Folder(path)
        stack = _choose(path, folder.stacks(), series, option) if path.is_dir() else folder.stack_of_the_file()
        folder.check_whole(stack[0].file)
        return cls._from_stack(path, stack)

    @classmethod
    def _from_stack(cls, path: Path, stack: Stack) -> DicomSeries:
        if stack[0].file.is_mosaic:
            raise InputError(f"{path}: its slices are tiled into mosaics; convert it with dcm2niix")
        normal = np.cross(*stack[0].axes.T) / np.linalg.norm(np.cross(*stack[0].axes.T))
        stack = sorted(stack, key=lambda frame: float(frame.origin @ normal))
        heights = np.array([frame.origin @ normal for frame in stack])
        starts = [0, *(1 + np.flatnonzero(np.diff(heights) > _SAME_PLACE_MM)), len(stack)]
        places = [sorted(stack[start:stop], key=lambda one: one.order) for start, stop in itertools.pairwise(starts)]
        if len(places) < 2:
            raise InputError(f"{path}: not a 3D image; all its slices lie at one place")
        if len({len(place) for place in places}) > 1:
            raise InputError(f"{path}: slices are missing; some places have more of them than others")
        volumes = [list(volume) for volume in zip(*places, strict=True)]
        first, origins = volumes[0][0], np.array([[frame.origin for frame in volume] for volume in volumes])
        if np.abs(origins - origins[0]).max() > np.linalg.norm(first.axes, axis=0).min() / 2:
            raise InputError(f"{path}: its volumes do not lie at the same place")
        slices, counted = Slices(first.file.size, first.axes, origins[0]), np.array([one.number for one in volumes[0]])
        is_whole = first.file.sop_class == RTDOSE and first.file.count > 1
        if not (slices.is_even or is_whole) and lacks_slices(slices.heights, counted):
            gaps = np.diff(slices.heights)
            raise InputError(f"{path}: slices are missing; they lie {gaps.min():.2f} to {gaps.max():.2f} mm apart")
        named = [count for count, volume in enumerate(volumes, 1) if all(one.file.path == path for one in volume)]
        return cls(volumes, slices, named[0] if len(named) == 1 else None)

    @property
    def file(self) -> Instance:
        """That of its first frame."""
        return self.volumes[0][0].file

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.slices.size, len(self.slices.origins), len(self.volumes))

    @property
    def is_dose(self) -> bool:
        return self.file.sop_class == RTDOSE

    def seconds(self) -> float:
        """Between its volumes, if their headers give them evenly rising times; otherwise 1."""
        steps = np.diff([volume[0].seconds for volume in self.volumes])
        return float(steps.mean()) if len(steps) and steps.min() > 0.8 * steps.max() > 0 else 1.0

    def read(self) -> np.ndarray:
        """Return `(I, J, K, volumes)` on `slices`."""
        return read_values(list(itertools.chain(*self.volumes))).reshape(self.shape[::-1]).T


class _Folder:
    """The frames in a folder and below it, or in a file and beside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames: list[Frame] = []
        self.unplaced: list[tuple[Path, str, str, str]] = []
        """Each file without frames, with its class, its series, and why it has none."""
        with tolerant():
            if path.is_dir():
                files = dicom_files(path)
            else:
                self._add(path)
                is_alone = not self.frames or (self.frames[0].file.sop_class == RTDOSE and len(self.frames) > 1)
                files = [] if is_alone else [file for file in dicom_files(path.parent, "[!.]*") if file != path]
            for file in files:
                self._add(file)

    def _add(self, path: Path) -> None:
        series, cause = "", "this slice is damaged or truncated"
        try:
            with decoding(path, "DICOM file"):
                header = read_header(path)
                series = text(header, "SeriesInstanceUID") if "SeriesNumber" in header else ""
                if self.path.is_file() and self.frames and series not in ("", self.frames[0].file.series):
                    return
                if frames := scan_frames(path, header):
                    self.frames += frames
                    return
                if short(header, "BitsAllocated"):
                    cause = ""
                self.unplaced.append((path, sop_class(header), series, cause and f"{path}: {cause}"))
        except InputError as error:
            self.unplaced.append((path, class_of(path), series, str(error)))

    def stacks(self) -> list[Stack]:
        """By series number, without copies of a file."""
        alike: dict[tuple[object, ...], list[Stack]] = defaultdict(list)
        seen = set()
        for frame in self.frames:
            file = frame.file
            if (copy := (file.uid, file.series, frame.index, frame.order, frame.origin.tobytes())) in seen:
                continue
            seen.add(copy)
            is_whole_dose = file.sop_class == RTDOSE and file.count > 1
            stacks = alike[
                file.series_number, file.series, file.frame_of_reference, file.size, file.uid * is_whole_dose
            ]
            stack = next((one for one in stacks if np.abs(one[0].axes - frame.axes).max() < 1e-3), None)
            if stack is None:
                stacks.append(stack := [])
            stack.append(frame)
        if not alike:
            raise InputError(self._why_no_scan())
        return [stack for key in sorted(alike, key=lambda key: key[:2]) for stack in alike[key]]

    def stack_of_the_file(self) -> Stack:
        own = [stack for stack in self.stacks() if any(frame.file.path == self.path for frame in stack)]
        return max(own, key=len)

    def check_whole(self, chosen: Instance) -> None:
        """A damaged slice at the end of a series would leave no gap."""
        for _, kind, series, cause in self.unplaced:
            if cause and kind == chosen.sop_class and series in ("", chosen.series):
                raise InputError(cause)

    def _why_no_scan(self) -> str:
        for path, kind, _, cause in self.unplaced:
            if kind in STRUCTURES:
                return f"{self.path}: it holds structures, not a scan; give it as labels or as a mask"
            if kind in REGISTRATIONS:
                return f"{self.path}: it holds a registration, not a scan"
            if not cause:
                return f"{path}: its header does not say where its pixels lie"
            if kind == RTDOSE or "Image Storage" in _class_name(kind):
                return cause
        return f"{self.path}: " + ("a folder without DICOM slices" if self.path.is_dir() else "not a DICOM image")


def _class_name(kind: str) -> str:
    from pydicom.uid import UID

    return str(UID(kind).name)


def _choose(folder: Path, stacks: list[Stack], series: int | None, option: str) -> Stack:
    """A lone slice counts only if it is all there is, and a dose only without a scan."""
    stacks = [stack for stack in stacks if len(stack) > 1] or stacks[:1]
    stacks = [stack for stack in stacks if stack[0].file.sop_class != RTDOSE] or stacks
    if series is None and len(scans := _without_strays(_without_scouts(stacks))) == 1:
        if len(stacks) > 1:
            notify(f"{folder}: reading {_describe(scans[0])}; {option} chooses another of its {len(stacks)} series.")
        return scans[0]
    if series is None or not 1 <= series <= len(stacks):
        is_counted = option != BY_FILE
        listed = "; ".join(
            f"{place}: {_describe(stack)}" + ("" if is_counted else f", as in {stack[0].file.path}")
            for place, stack in enumerate(stacks, 1)
        )
        raise InputError(f"{folder}: it holds {len(stacks)} DICOM series; choose one with {option} ({listed})")
    return stacks[series - 1]


def _without_scouts(stacks: list[Stack]) -> list[Stack]:
    """An MR scout may not call itself one, but has a few slices in each of several planes."""
    short_stacks = Counter(stack[0].file.series for stack in stacks if len(stack) <= _MOST_SCOUT_SLICES)

    def is_scan(stack: Stack) -> bool:
        file = stack[0].file
        is_one_of_several = len(stack) <= _MOST_SCOUT_SLICES and short_stacks[file.series] > 1
        return not (file.is_aside or file.is_color or is_one_of_several)

    return list(filter(is_scan, stacks)) or stacks


def _without_strays(stacks: list[Stack]) -> list[Stack]:
    """A stray is one multi-frame file, of another study than the series that fill the folder."""
    is_one_file = [len({frame.file for frame in stack}) == 1 for stack in stacks]
    studies = {stack[0].file.study for stack, is_one in zip(stacks, is_one_file, strict=True) if not is_one}
    return [stack for stack in stacks if stack[0].file.study in studies] or stacks


def _describe(stack: Stack) -> str:
    file = stack[0].file
    return f"{file.modality} series number {file.series_number:g}, {len(stack)} slices of {file.size[0]}x{file.size[1]}"
