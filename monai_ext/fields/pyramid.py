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
