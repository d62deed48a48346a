"""A prompt with its expected tokens, for the integration tests of whoever ships the build."""

import numpy as np
import onnxruntime_genai as og

from pipelines.measure.reference import QUESTION
from pipelines.record import KnownReply
from pipelines.runtime.genai import GenaiModel

_TOKENS = 12
_FIRM_LEAD = 1.0  # In logits. Rounding activations to 8 bits, as some kernels do, moves one by about this much.


def of(model: GenaiModel, prompt: list[int], first_tokens: list[int]) -> KnownReply:
    generator, tokens, leads = model.generator(len(prompt) + _TOKENS), [], []
    generator.append_tokens(np.array(prompt, np.int32))
    while not generator.is_done():
        second, best = np.partition(np.array(generator.get_logits(), np.float32).ravel(), -2)[-2:]
        generator.generate_next_token()
        tokens.append(int(generator.get_next_tokens()[0]))
        leads.append(best - second)
    return KnownReply(
        question=QUESTION,
        prompt_tokens=prompt,
        first_tokens=first_tokens,
        reply=og.Tokenizer(model.model).decode(np.array(tokens, np.int32)),
        reply_tokens=tokens,
        firm_tokens=next((index for index, lead in enumerate(leads) if not lead >= _FIRM_LEAD), len(leads)),
    )
