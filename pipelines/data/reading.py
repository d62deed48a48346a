"""What a reader has to tell the user: what it took from their files, and what it left."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Without the codes that would steer a terminal."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def shortened(text: str, length: int = 40) -> str:
    return printable(text if len(text) <= length else f"{text[: length - 1]}…")


def some(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    shown = ", ".join(shortened(name, 60) for name in listed[:most])
    return f"{shown} and {len(listed) - most:,} more" if len(listed) > most else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@dataclass
class Reading:
    """Names gathered under headings, so that a folder of a thousand files is still told in a few lines."""

    taken: dict[str, dict[str, None]] = field(default_factory=dict)
    remarks: dict[str, dict[str, None]] = field(default_factory=dict)

    def take(self, heading: str, *names: str) -> None:
        self.taken.setdefault(heading, {}).update(dict.fromkeys(names))

    def remark(self, heading: str, *names: str) -> None:
        """Remarks stay in the run's record, so they name files, columns and rows but quote no content."""
        if names:
            self.remarks.setdefault(heading, {}).update(dict.fromkeys(names))

    def note(self) -> str | None:
        return " ".join(f"{heading}: {some(names)}." for heading, names in self.remarks.items()) or None

    def preview(self, amount: str, heading: str, first: str) -> str:
        facts = [f"{name}: {some(values)}" for name, values in self.taken.items()]
        if len(first) > 1200:  # A question's choices come last.
            first = f"{first[:600]} […] {first[-600:]}"
        return printable("\n".join([amount, *facts, f"{heading}:", *(f"  {line}" for line in first.split("\n"))]))
