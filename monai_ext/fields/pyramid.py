"""One volume at several resolutions."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from monai_ext.fields.filters import resize


class Pyramid:
    """A `(B, C, I, J, K)` volume that keeps its resized copies, because several steps want the same ones."""

    def __init__(self, volume: Tensor) -> None:
        self.volume = volume
        self._copies: dict[tuple[int, ...], Tensor] = {}

    @classmethod
    def of(cls, volume: Tensor | Pyramid) -> Pyramid:
        return volume if isinstance(volume, Pyramid) else cls(volume)

    def at(self, shape: Sequence[int]) -> Tensor:
        if tuple(shape) not in self._copies:
            self._copies[tuple(shape)] = resize(self.volume, shape)
        return self._copies[tuple(shape)]

    def channels(self, kept: slice) -> Pyramid:
        """Some of the channels, of the volume and of the copies made so far."""
        part = Pyramid(self.volume[:, kept])
        part._copies = {shape: copy[:, kept] for shape, copy in self._copies.items()}
        return part

    def scale(self, channels: slice, factor: float) -> None:
        """Multiply some channels in place."""
        for copy in {id(one): one for one in (self.volume, *self._copies.values())}.values():
            copy[:, channels].mul_(factor)
