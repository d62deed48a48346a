"""Keeping a rounded model's answers those of the exact one, by asking that wherever rounding could decide."""

from collections.abc import Callable

import numpy as np

Scores = list[list[float]]
_SOUNDINGS = 2  # The nearest ties are always asked again, which shows how far rounding moves this model's scores.
_DEVIATIONS = 3.5


def settle(rounded: Scores, ask_exactly: Callable[[list[int]], Scores]) -> Scores:
    """`ask_exactly` is given the indices of questions."""
    leads = [max(options) - sorted(options)[-2] for options in rounded]
    waiting = sorted(range(len(rounded)), key=leads.__getitem__)
    scores, variances, count = list(rounded), list[float](), _SOUNDINGS
    while count:
        doubtful, waiting = waiting[:count], waiting[count:]
        for index, exact in zip(doubtful, ask_exactly(doubtful), strict=True):
            variances.append(2 * float(np.var(np.subtract(exact, rounded[index]), ddof=1)))  # Of a lead.
            if np.argmax(exact) != np.argmax(rounded[index]):  # Else scores would depend on how a sample is sliced.
                scores[index] = exact
        reach = _DEVIATIONS * np.sqrt(np.mean(variances))
        count = sum(leads[index] < reach for index in waiting)
    return scores
