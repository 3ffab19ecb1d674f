"""Whether to believe the organs that a network found."""

from __future__ import annotations

from monai_ext.geometry import Volume

_LEAST_ML, _LEAST_CONFIDENCE = 3.0, 0.78


def is_recognized(organs: Volume | None) -> bool:
    return confidence(organs) >= _LEAST_CONFIDENCE


def confidence(organs: Volume | None) -> float:
    """On anatomy or a contrast that it does not know, a network finds nothing, or something that it is unsure of."""
    if organs is None or not has_outlines(organs):
        return 1.0
    likeliest = organs.image[..., ::2, ::2, ::2].amax(1)
    found = likeliest[likeliest > 0.3]
    milliliters = organs.grid.volume / 1000 * len(found) / likeliest.numel()
    return float(found.mean()) if milliliters >= _LEAST_ML else 0.0


def has_outlines(organs: Volume) -> bool:
    """A network that was trained without labels has features everywhere, and no background."""
    return float(organs.image[..., ::4, ::4, ::4].sum(1).mean()) < 0.6
