"""Dividing a user's examples, so that no build is judged on what it was calibrated on."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from pipelines.data import conversations, texts
from pipelines.data.conversations import Conversation
from pipelines.data.reading import Reading, counted


class Split(NamedTuple):
    judged: list[Conversation]  # In a seeded order, so that any beginning is a fair sample.
    calibration: list[Conversation]


def _prompt(conversation: Conversation) -> str:
    return json.dumps(conversations.exchange(conversation).prompt)


def split(
    found: Sequence[Conversation], seed: int, reading: Reading, *, calibrates: bool, seen: Sequence[Conversation] = ()
) -> Split:
    """`seen` is what the run calibrates on besides. Calibration takes the end of the order, and leaves its start alone.

    It gets a quarter; up to half where a quarter is too little text; and nothing where half is.
    """
    distinct: dict[str, Conversation] = {}
    for conversation in found:
        distinct.setdefault(_prompt(conversation), conversation)
    if repeats := len(found) - len(distinct):
        reading.remark("Left out, for repeating an earlier prompt", counted(repeats, "example"))
    unseen = distinct.keys() - set(map(_prompt, seen))
    if known := len(distinct) - len(unseen):
        reading.remark("Left out, being also in --calibration", counted(known, "example"))
    order = sorted(unseen, key=lambda prompt: hashlib.sha256(f"{seed} {prompt}".encode()).digest())
    shuffled = [distinct[prompt] for prompt in order]

    if calibrates:
        size = 0
        for count in range(1, len(shuffled) // 2 + 1):
            size += conversations.characters(shuffled[-count])
            if count >= len(shuffled) // 4 and size >= texts.MIN_CHARACTERS:
                return Split(shuffled[:-count], shuffled[-count:])
        reading.remark("Not used for calibration", f"half of them have under {texts.MIN_CHARACTERS:,} characters")
    return Split(shuffled, [])
