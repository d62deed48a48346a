"""The child process of `playground`: a JSON question per line in, growing replies out. It ends with its input."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipelines.data.conversations import Exchange
from pipelines.errors import Refused, explain
from pipelines.measure.speed import untimed_reason

Answer = Callable[[dict[str, Any]], Iterator[dict[str, Any]]]
_LONGEST_CLIP_S = 300


def _chat(folder: Path, scratch: Path) -> Answer:
    from pipelines.runtime import models
    from pipelines.runtime.tokenizer import chat_tokens, example_tokens, load_tokenizer

    tokenizer, model = load_tokenizer(folder), models.open_generator(folder, scratch)
    timed = not untimed_reason(folder)

    def answer(question: dict[str, Any]) -> Iterator[dict[str, Any]]:
        prompt, count = chat_tokens(tokenizer, question["messages"]), question["tokens"]
        if question.get("is_example"):
            prompt, _ = example_tokens(tokenizer, Exchange(question["messages"], None))
        if len(prompt) + count > min(model.context_length, 8192):
            raise Refused("The conversation and its reply would be too long for this model; clear it, or ask for less.")
        tokens, first = [], 0.0
        for token in model.generate(prompt, count):
            tokens.append(token)
            first = first or time.perf_counter()
            rate = (len(tokens) - 1) / (time.perf_counter() - first) if timed and len(tokens) > 1 else None
            yield {
                "text": tokenizer.decode(tokens, skip_special_tokens=True),
                "rate": rate,
                "is_cut": len(tokens) == count,
                "ran_on": model.stamp["ran_on"],
            }

    return answer


def _listen(folder: Path, scratch: Path) -> Answer:
    import soundfile

    from pipelines.data import audio
    from pipelines.runtime import providers
    from pipelines.runtime.whisper import open_transcriber

    model, timed = open_transcriber(folder), not untimed_reason(folder)

    def answer(question: dict[str, Any]) -> Iterator[dict[str, Any]]:
        samples, texts, started = audio.load(Path(question["clip"])), [], time.perf_counter()
        if len(samples) > _LONGEST_CLIP_S * audio.RATE:
            raise Refused(f"Clips of up to {_LONGEST_CLIP_S // 60} minutes can be tried here; cut it shorter.")
        heard_s = 0.0
        for piece in audio.pieces(samples):
            soundfile.write(scratch / "piece.wav", piece.clip(-1, 1), audio.RATE, "PCM_16")
            texts.append(model.transcribe(scratch / "piece.wav", question["language"]).strip())
            heard_s += len(piece) / audio.RATE
            rate = heard_s / (time.perf_counter() - started) if timed else None
            yield {"text": " ".join(texts), "rate": rate, "ran_on": providers.choose(folder).ran_on}

    return answer


def main(folder: Path, scratch: Path) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print, too.
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers would spend seconds importing it.
    scratch.mkdir(parents=True)
    answer = None
    for line in sys.stdin:
        question = json.loads(line)
        try:
            answer = answer or (_listen if "clip" in question else _chat)(folder, scratch)
            for reply in answer(question):
                print(json.dumps(reply), file=replies)
            print(json.dumps({"done": True}), file=replies)
        except Exception as error:
            print(json.dumps({"error": explain(error)}), file=replies)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
