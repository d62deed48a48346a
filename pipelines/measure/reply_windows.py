"""Conversations gathered into windows to measure drift on, in which only the replies' tokens are scored."""

from collections.abc import Sequence

from pipelines.data import conversations
from pipelines.data.conversations import Conversation
from pipelines.runtime import greedy
from pipelines.runtime.decoder import Decoder, Window
from pipelines.runtime.model_folder import ModelFolder
from pipelines.runtime.tokenizer import example_tokens

_LONGEST_REPLY = 96  # Tokens. The beginnings of many replies say more than the whole of a few.
_MOST_REPLIES = 32  # In a window, since a reply of one token still needs its prompt read.


def of(model: ModelFolder, decoder: Decoder, chats: Sequence[Conversation], count: int, scored: int) -> list[Window]:
    """Up to `count` windows of about `scored` tokens. Where a conversation has no reply, the model's own stands in."""
    tokenizer, stops = model.tokenizer(), set(model.stop_tokens())
    limit = min(_LONGEST_REPLY, decoder.context_length // 2)
    full: list[Window] = []
    window: Window = []
    for chat in chats:
        prompt, reply = example_tokens(tokenizer, conversations.exchange(chat))
        prompt = prompt[limit - decoder.context_length :]
        # An empty reply is scored on the token that ends it.
        reply = reply[:limit] or greedy.reply(decoder, prompt, limit, stops) or greedy.reply(decoder, prompt, 1, ())
        window.append((prompt + reply, len(reply)))
        if sum(length for _, length in window) >= scored or len(window) == _MOST_REPLIES:
            full.append(window)
            window = []
        if len(full) == count:
            break
    return full or [window]
