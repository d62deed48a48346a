"""Conversations as a run keeps them, in the place of a text."""

import json
from pathlib import Path
from typing import NamedTuple

Conversation = list[dict[str, str]]  # Turns of a role and a content, as chat templates take them.
_MARK = '{"olive-press conversations": '
_PLAIN = "olive-press plain text"


class Exchange(NamedTuple):
    prompt: Conversation
    reference: str | None  # The reply that the user's file gives.


def exchange(conversation: Conversation) -> Exchange:
    """A model is asked for the last reply, after all that came before it."""
    turns, said = list(conversation), list[str]()
    while turns[-1]["role"] == "assistant":
        said.insert(0, turns.pop()["content"])
    reply = "\n".join(filter(str.strip, said))
    return Exchange(turns, reply or None)


def exchanges(path: Path) -> list[Exchange]:
    return list(map(exchange, loads(path.read_text(encoding="utf-8")) or []))


def characters(conversation: Conversation) -> int:
    return sum(len(turn["content"]) for turn in conversation)


def dumps(conversations: list[Conversation]) -> str:
    """Only the stage that has the model's tokenizer can apply its chat template."""
    return f"{_MARK}{json.dumps(conversations)}}}"


def loads(content: str) -> list[Conversation] | None:
    """None for plain text."""
    return json.loads(content[len(_MARK) : -1]) if content.startswith(_MARK) else None


def plain(text: str) -> Conversation:
    """A passage among conversations, which no chat template is to touch."""
    return [{"role": _PLAIN, "content": text}]


def is_plain(conversation: Conversation) -> bool:
    return conversation[0]["role"] == _PLAIN


def as_dialogue(conversation: Conversation) -> str:
    return "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in conversation)
