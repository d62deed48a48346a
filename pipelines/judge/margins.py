"""The change in accuracy, estimated from how near each answer is to flipping, which right-or-wrong throws away."""

import math

import numpy as np
from numpy.typing import NDArray

from pipelines.measure.intervals import Z
from pipelines.record import Estimate, Mmlu

Margins = NDArray[np.float64]
_WIDTH = 0.4  # Of the kernel, in standard deviations of the baseline's margins.
_FEWEST = 20  # Fewer questions don't show their own spread.
_erf = np.vectorize(math.erf)


def of(score: Mmlu) -> Margins:
    """For each question, the right option's log-likelihood minus the best wrong one's."""
    found = []
    for options, letter in zip(score.log_likelihoods, score.expected, strict=False):
        right = ord(letter) - ord("A")
        found.append(options[right] - max(options[:right] + options[right + 1 :]))
    return np.array(found)


def estimate(variant: Margins, baseline: Margins) -> Estimate | None:
    count = len(variant)
    if count < _FEWEST or len(baseline) < count or not baseline[:count].std():
        return None
    baseline = baseline[:count]
    width = _WIDTH * baseline.std() * math.sqrt(2)
    changes = (_erf(variant / width) - _erf(baseline / width)) / 2
    delta, half = changes.mean(), Z * changes.std(ddof=1) / math.sqrt(count)
    return Estimate(delta=delta, interval=(delta - half, delta + half))
