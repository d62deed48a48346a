"""Changed replies side by side, with the difference marked."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from pipelines.data.reading import shortened
from pipelines.measure.replies import Change
from pipelines.report import templates
from pipelines.report.tables import Table

_ON_A_PAGE = 300  # Of each variant.
_IN_A_TERMINAL = 3
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)


class Piece(NamedTuple):
    text: str
    differs: bool


def marked(before: str, after: str) -> tuple[list[Piece], list[Piece]]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    left, right = [], []
    for action, start, stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        left.append(Piece("".join(old[start:stop]), action != "equal"))
        right.append(Piece("".join(new[new_start:new_stop]), action != "equal"))
    return [piece for piece in left if piece.text], [piece for piece in right if piece.text]


def _by_variant(changes: Sequence[Change]) -> dict[str, list[Change]]:
    found: dict[str, list[Change]] = {}
    for change in changes:
        found.setdefault(change.variant, []).append(change)
    return found


def _counts(changes: Sequence[Change]) -> str:
    effects = Counter(change.effect for change in changes)
    return f" ({effects['lost']:,} lost, {effects['gained']:,} gained)" if effects.keys() - {"changed"} else ""


def html(changes: Sequence[Change], *, can_open: bool = False) -> str:
    """`can_open` gives each a button, which carries its variant and number."""
    groups = [
        {"variant": variant, "total": len(listed), "counts": _counts(listed), "shown": listed[:_ON_A_PAGE]}
        for variant, listed in _by_variant(changes).items()
    ]
    return templates.render("changes.html", groups=groups, marked=marked, shortened=shortened, can_open=can_open)


def _excerpts(before: str, after: str, length: int = 60) -> list[str]:
    """From a little before where they part."""
    parting = next((index for index, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), 0)
    start = parting - length // 3 if parting > length // 2 and max(len(before), len(after)) > length else 0
    return [shortened(f"…{reply[start:]}" if start else reply, length) for reply in (before, after)]


def text(changes: Sequence[Change]) -> str:
    rows = [
        [
            variant,
            change.effect,
            shortened(change.exchange.prompt[-1]["content"], 60),
            *_excerpts(change.before, change.after),
        ]
        for variant, listed in _by_variant(changes).items()
        for change in listed[:_IN_A_TERMINAL]
    ]
    table = Table("Changed replies", ["Build", "Reply", "Prompt", "Baseline's reply", "Its reply"], rows)
    more = f", {len(rows)} of {len(changes):,} (the page's Compare tab has more)" if len(changes) > len(rows) else ""
    return f"{table.title}{more}:\n{table.text()}"
