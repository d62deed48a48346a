"""Comparing two models on the same questions. Everything is at 95%, and in fractions."""

import math
from typing import Literal

import numpy as np

from pipelines.measure.intervals import ALPHA, Z
from pipelines.record import Difference

Outcome = Literal["within", "worse", "undecided"]
_STAKES = np.geomspace(0.01, 0.95, 12)
_MOST_QUESTIONS = 1_000_000


def mcnemar(lost: int, gained: int) -> float:
    """The exact two-sided p-value."""
    flips = lost + gained
    return min(1.0, 2 * sum(math.comb(flips, k) for k in range(min(lost, gained) + 1)) / (1 << flips))


def paired(lost: int, gained: int, total: int) -> Difference:
    """The interval is Bonett and Price's (2012). Delta ± 1.96 standard errors has no width when nothing flips."""
    delta, flips = (gained - lost) / total, (gained + lost) / total
    centre, spread = (gained - lost) / (total + 2), (gained + lost + 2) / (total + 2)
    half = Z * math.sqrt((spread - centre**2) / (total + 2))
    return Difference(
        delta=delta,
        interval=(max(-1.0, centre - half), min(1.0, centre + half)),
        standard_error=math.sqrt(max(0.0, flips - delta**2) / total),
        lost=lost,
        gained=gained,
        flips=flips,
        p_value=mcnemar(lost, gained),
    )


def decide(lost: float, gained: float, total: float, tolerance: float) -> Outcome:
    """Whether the true loss is below or above `tolerance`, in a way that survives looking again and again.

    Bet on each question that the loss is smaller (or larger) than the tolerance. If it isn't, the
    winnings are a supermartingale, which by Ville's inequality ever reaches 1/ALPHA with probability
    at most ALPHA. Averaging over fixed stakes makes the winnings depend on the counts alone.
    """
    counts = np.array([lost, total - lost - gained, gained])
    margins = np.array([-1.0, 0.0, 1.0]) + tolerance

    def proven(payoffs: np.ndarray) -> bool:
        stakes = _STAKES / max(-payoffs.min(), 1e-9)
        winnings = np.log1p(np.outer(stakes, payoffs)) @ counts
        return bool(np.logaddexp.reduce(winnings) - math.log(len(stakes)) >= -math.log(ALPHA))

    return "within" if proven(margins) else "worse" if proven(-margins) else "undecided"


def questions_to_decide(lost: int, gained: int, total: int, tolerance: float) -> int | None:
    """About how many more would settle it, if they flip as these did. None if the loss is too near the tolerance."""
    size = float(total)
    while decide(lost * size / total, gained * size / total, size, tolerance) == "undecided":
        size *= 1.05
        if size > _MOST_QUESTIONS:
            return None
    return _rounded_up(size - total)


def questions_to_prove(lost: int, gained: int, total: int, delta: float, tolerance: float) -> int | None:
    """About what size of sample would prove it within, if further answers flip as often, and change by `delta`."""
    flips = max((lost + gained + 1) / (total + 2), abs(delta))
    size = 1.05 * total
    while size < _MOST_QUESTIONS:
        more = size - total
        if decide(lost + more * (flips - delta) / 2, gained + more * (flips + delta) / 2, size, tolerance) == "within":
            return _rounded_up(size)
        size *= 1.05
    return None


def _rounded_up(count: float) -> int:
    """To two digits."""
    whole = max(1, math.ceil(count))
    step: int = 10 ** max(0, len(str(whole)) - 2)
    return -(-whole // step) * step
