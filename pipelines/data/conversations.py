"""Conversations as a run keeps them, in the place of a text."""

import json

Conversation = list[dict[str, str]]  # Turns of a role and a content, as chat templates take them.
_MARK = '{"olive-press conversations": '


def dumps(conversations: list[Conversation]) -> str:
    """Only the stage that has the model's tokenizer can apply its chat template."""
    return f"{_MARK}{json.dumps(conversations)}}}"


def loads(content: str) -> list[Conversation] | None:
    """None for plain text."""
    return json.loads(content[len(_MARK) : -1]) if content.startswith(_MARK) else None


def as_dialogue(conversation: Conversation) -> str:
    return "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in conversation)
