"""Which choice each answer means. A table's answers are read in the one way that fits all its rows."""

import re
import unicodedata
from collections.abc import Callable
from string import ascii_uppercase
from typing import NamedTuple

from pipelines.data.reading import shortened
from pipelines.errors import Refused

# B, (b), B. and Option B; or any of them before the choice's own text.
_LETTER = re.compile(r"(?:option |choice )?\(?([a-z])(?:[.):]?|(?:[.):]| [-–])\s*(.+))", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"\d{1,2}(\.0*)?")


class Keyed(NamedTuple):
    number: int
    choices: list[str]
    labels: list[str]  # The choices' own, where the file gives them any.
    answer: str


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _by_letter(row: Keyed) -> int | None:
    answer, labels = _folded(row.answer), list(map(_folded, row.labels or ascii_uppercase[: len(row.choices)]))
    if answer in labels:
        return labels.index(answer)
    found = _LETTER.fullmatch(answer)
    if not found or found[1] not in labels:
        return None
    index = labels.index(found[1])
    return index if not found[2] or _folded(row.choices[index]) in {found[2], answer} else None


def _by_text(row: Keyed) -> int | None:
    if row.answer in row.choices:
        return row.choices.index(row.answer)
    alike = [index for index, choice in enumerate(row.choices) if _folded(choice) == _folded(row.answer)]
    return alike[0] if len(alike) == 1 else None


def _by_number(first: int) -> Callable[[Keyed], int | None]:
    def read(row: Keyed) -> int | None:
        index = int(float(row.answer)) - first if _NUMBER.fullmatch(row.answer) else -1
        return index if 0 <= index < len(row.choices) else None

    return read


_FORMS = {
    "letter": ("letters", _by_letter),
    "from-0": ("numbers from 0", _by_number(0)),
    "from-1": ("numbers from 1", _by_number(1)),
    "text": ("the choices' text", _by_text),
}


def read(place: str, rows: list[Keyed], form: str | None) -> tuple[str, list[int]]:
    """How the answers are written, and each one's index. `form` is given where the user or the layout settles it."""
    readings: dict[str, list[int]] = {}
    for name in [form] if form else _FORMS:
        readings[name] = []
        for row in rows:
            if (index := _FORMS[name][1](row)) is None:
                break
            readings[name].append(index)
    fitting = [name for name, indices in readings.items() if len(indices) == len(rows)]
    if not fitting:
        # The form that most of the first rows have is the one that the author meant.
        likeliest = max(readings, key=lambda name: sum(_FORMS[name][1](row) is not None for row in rows[:1000]))
        row = rows[len(readings[likeliest])]
        raise Refused(
            f"{place}, row {row.number}: the answer '{shortened(row.answer)}' is not one of its choices, read as "
            f"{_FORMS[likeliest][0]}; correct it, or name another column with --columns answer=NAME."
        )
    best, *others = fitting
    if best == "letter" and all(row.labels for row in rows):
        return "the choices' labels", readings[best]
    for other in others:
        for row, first, second in zip(rows, readings[best], readings[other], strict=True):
            if first != second:
                raise Refused(
                    f"{place}, row {row.number}: the answer '{shortened(row.answer)}' is ambiguous, since the answers "
                    f"could be {_FORMS[best][0]} or {_FORMS[other][0]}; say which with --columns answer-as={best} or "
                    f"answer-as={other}."
                )
    return _FORMS[best][0], readings[best]
