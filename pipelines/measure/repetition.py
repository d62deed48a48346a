"""A short conversation, to see whether a build falls into loops."""

import re
from itertools import groupby

from pipelines import progress
from pipelines.record import Repetition, Turn
from pipelines.runtime.model_folder import ModelFolder
from pipelines.runtime.tokenizer import chat_tokens

PROMPTS = (
    "Explain in a few sentences why the sky is blue.",
    "Now say it again for a five-year-old.",
    "Thanks. Suggest three things to do on a rainy day.",
)


def describe(prompt: str, reply: str) -> Turn:
    words = re.findall(r"\w+", reply.lower())
    grams = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    return Turn(
        prompt=prompt,
        reply=reply,
        repeated_4grams=1 - len(set(grams)) / len(grams) if grams else 0.0,
        longest_word_run=max((len(list(run)) for _, run in groupby(words)), default=0),
    )


def converse(build: ModelFolder, source: ModelFolder, turn_count: int, reply_tokens: int) -> Repetition:
    model, tokenizer = build.generator(), source.tokenizer()
    messages, turns = [], []
    for prompt in PROMPTS[:turn_count]:
        messages.append({"role": "user", "content": prompt})
        tokens = chat_tokens(tokenizer, messages)[-(model.context_length - reply_tokens) :]
        reply = tokenizer.decode(list(model.generate(tokens, reply_tokens)), skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})
        turns.append(describe(prompt, reply))
        progress.reach(len(turns) / turn_count)
    return Repetition.model_validate(model.stamp | {"turns": turns})
