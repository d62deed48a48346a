"""Spans of time, as people type and read them."""

import re
from typing import Any

_UNITS = dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
_UNITS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60)
_UNITS |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600)
_PART = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"


def parse(value: Any) -> Any:
    """Text such as 1h30m as seconds. A bare number in text is refused, since people mean minutes as often."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    parts = re.findall(_PART, text)
    if not re.fullmatch(f"(?:{_PART})+", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"'{value}' is not a length of time; write it like 90s, 10m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
