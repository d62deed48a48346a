"""Which size to try next, for the smallest that holds the drift limit. It touches no file and reads no clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipelines.judge import curves
from pipelines.record import Tried

MOST_TRIES = 5
_NEAR = 1.03  # A size within this of the boundary ends the search.
_AIM = 1.01  # A try just beyond the boundary can end it, and one just short of it can't.
_UNKNOWN_SPREAD = 0.15
_GRID = 400
_LIMIT_AT_FOUR_BITS = 0.25  # About the tightest that a small model's smallest fit holds. Larger models drift less.


class Move(NamedTuple):
    fit_bytes: int
    outcome: str | None  # Set if the search ends there.


def rounded(size_bytes: float) -> int:
    """Up, to three digits."""
    step: int = 10 ** max(0, int(math.log10(size_bytes)) - 2)
    return math.ceil(size_bytes / step) * step


def first_size(smallest_bytes: int, limit: float) -> int:
    """Before there is a curve: each bit beyond four quarters the drift. A short budget may allow no other try."""
    bits = 4 + math.log(_LIMIT_AT_FOUR_BITS / max(limit, 1e-9), 4)
    return rounded(smallest_bytes * min(max(bits, 4.25), 7) / 4)


def _bound(tried: Tried) -> float:
    """The winner is judged by the upper end of its interval on other text, so it needs room for two intervals."""
    half = tried.kl_interval[1] - tried.kl if tried.kl_interval else _UNKNOWN_SPREAD * tried.kl
    return tried.kl + 2 * min(half, tried.kl / 2)


def crossing(predicted: curves.Points, measured: curves.Points, limit: float) -> int | None:
    """The smallest size that is expected to drift by at most `limit`."""
    sizes = np.linspace(predicted[0][0], predicted[-1][0], _GRID).astype(int).tolist()
    return next((n for n, kl in zip(sizes, curves.at(predicted, measured, sizes), strict=True) if kl <= limit), None)


def next_move(predicted: curves.Points, tried: Sequence[Tried], limit: float, *, has_time: bool) -> Move:
    bounds = [(each.fit_bytes, _bound(each)) for each in tried]
    best = min((size for size, bound in bounds if bound <= limit), default=None)
    boundary, largest = crossing(predicted, bounds, limit), predicted[-1][0]
    if best and best <= _NEAR * (boundary or best):
        return Move(best, f"It is within {_NEAR - 1:.0%} of the smallest that is expected to hold.")
    if not best and (widest := min((size for size, _ in bounds if size >= largest), default=None)):
        return Move(widest, "No size held the limit with room to spare, so this is the most faithful that it can fit.")
    size = rounded(min(_AIM * boundary, largest) if boundary else largest)
    if has_time and len(tried) < MOST_TRIES and size not in dict(bounds):
        return Move(size, None)
    why = "It went no further" if has_time else "Its time ran out"
    if best:
        return Move(best, f"{why}, so a smaller size may hold too.")
    return Move(rounded(min(_NEAR * size, largest)), f"{why} before any size held, so this one is a prediction.")
