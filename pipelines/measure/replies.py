"""A model's replies to the examples, as kept in its stage's folder."""

import json
from pathlib import Path
from typing import NamedTuple

from pipelines.data.conversations import Exchange

FILE = "replies.json"


class Change(NamedTuple):
    """An example that a variant answered otherwise than the baseline."""

    variant: str
    number: int  # Its place in the sample, from 0.
    effect: str  # lost, gained or changed
    exchange: Exchange
    before: str
    after: str


def save(folder: Path, replies: list[str]) -> None:
    (folder / FILE).write_text(json.dumps(replies))


def load(folder: Path) -> list[str]:
    replies: list[str] = json.loads((folder / FILE).read_text())
    return replies
