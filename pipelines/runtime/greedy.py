"""A model's greedy reply, in a single pass where it was guessed right."""

from collections.abc import Container, Sequence

from pipelines.runtime.decoder import Decoder

_LONGEST_DRAFT = 256  # Each of its tokens takes a row of logits.


def reply(
    decoder: Decoder, prompt: Sequence[int], limit: int, stops: Container[int], draft: Sequence[int] = ()
) -> list[int]:
    """At most `limit` tokens, without the one that ends them. `draft` changes only how soon they are known."""
    tokens: list[int] = []
    guess = list(draft[: min(limit - 1, _LONGEST_DRAFT)])
    while True:
        chosen = decoder.logits([*prompt, *tokens, *guess], len(guess) + 1).argmax(-1).tolist()
        for token, guessed in zip(chosen, [*guess, None], strict=True):
            if token in stops:
                return tokens
            tokens.append(token)
            if len(tokens) == limit:
                return tokens
            if token != guessed:
                break
        guess = []
