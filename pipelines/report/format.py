"""Numbers as people read them."""

from pipelines import durations
from pipelines.record import Interval

NONE = "–"
duration = durations.in_words


def size(count: float | None) -> str:
    if count is None:
        return NONE
    if count >= 1e9:
        return f"{count / 1e9:.2f} GB"
    if count >= 1e7:
        return f"{count / 1e6:.0f} MB"
    return f"{count / 1e6:.1f} MB"


def sizes_apart(first: float, second: float) -> tuple[str, str]:
    """In one unit, with as many digits as it takes to show that they differ."""
    unit, name = (1e9, "GB") if min(first, second) >= 1e9 else (1e6, "MB")
    for digits in range(1, 10):
        texts = [f"{count / unit:,.{digits}f}".rstrip("0").rstrip(".") for count in (first, second)]
        if texts[0] != texts[1]:
            break
    return f"{texts[0]} {name}", f"{texts[1]} {name}"


def rate(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}"


def percent(value: float, interval: Interval | None) -> str:
    if not interval:
        return f"{100 * value:.1f}"
    low, high = interval
    return f"{100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def points(change: float) -> str:
    """A difference between two fractions, with its sign."""
    return f"{100 * change:+.1f}"


def times(ratio: float, more: str, less: str, same: str) -> str:
    if ratio >= 1.05:
        return f"{ratio:.1f}× {more}"
    if ratio <= 0.95:
        return f"{1 / ratio:.1f}× {less}"
    return same
