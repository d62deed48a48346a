"""What the source does with a fixed probe, saved for the checks to compare with."""

import json
from pathlib import Path

import numpy as np

from pipelines.measure import spelling
from pipelines.runtime.model_folder import ModelFolder

PROBE_TOKENS = 256
QUESTION = "What is the capital of France?"
_PROBE = (
    "Olives are picked in late autumn, when the fruit turns from green to purple. They are washed, crushed into a "
    "paste and pressed within a day, because the oil loses its flavour if they wait. A mature tree gives about 20 "
    "kilograms of fruit, and it takes five kilograms to make one litre of oil, so a grove of 150 trees fills some 600 "
    "bottles in a good year.\n\nQuestion: Which of these countries does not border the Mediterranean Sea?\nA. Spain\n"
    "B. Greece\nC. Portugal\nD. Tunisia\nAnswer: C\n\ndef litres(trees, kilograms_per_tree=20):\n"
    '    """Return the oil that a grove yields."""\n    return trees * kilograms_per_tree / 5\n\n'
    "The miller wrote to his sister in Lyon: « La récolte est bonne cette année, mais il a beaucoup plu. » She "
    "answered that she would come by train on Friday, stay until the last barrel was sealed, and bring her two "
    "children, who had never seen the old stone wheel turn. When they arrived, the yard was full of baskets, and the "
    "air smelled of cut grass and pepper. Nobody slept much that week, and nobody minded."
)


def text(model: ModelFolder, output: Path) -> None:
    from pipelines.runtime.tokenizer import chat_tokens, first_tokens

    tokenizer, decoder = model.tokenizer(), model.decoder(lean=True)
    tokens = tokenizer.encode(_PROBE)[: min(PROBE_TOKENS, decoder.context_length - 1)]
    np.save(output / "logits.npy", decoder.logits(tokens, len(tokens)))
    prompt = chat_tokens(tokenizer, [{"role": "user", "content": QUESTION}])
    probe = {
        "tokens": tokens,
        "prompt": prompt,
        "first_tokens": first_tokens(tokenizer),
        "parameters": decoder.parameters,
        "stop_tokens": model.stop_tokens(),
        **spelling.expected(tokenizer, _PROBE),
    }
    (output / "probe.json").write_text(json.dumps(probe), encoding="utf-8")
