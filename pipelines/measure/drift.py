"""How far a build's next-token distribution is from the source's. The source's side waits on disk."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pipelines import progress
from pipelines.measure import intervals
from pipelines.runtime.decoder import Decoder, Logits, log_softmax
from pipelines.runtime.model_folder import ModelFolder

WINDOW = 512


def _scores(decoder: Decoder, window: list[int]) -> tuple[Logits, float]:
    """Log-probabilities for the second half of `window`, and the mean loss on its real tokens."""
    half = len(window) // 2
    scores = log_softmax(decoder.logits(window[:-1], half))
    return scores, -float(scores[np.arange(half), window[-half:]].mean())


def reference(model: ModelFolder, text: str, count: int, output: Path) -> dict[str, Any]:
    from pipelines.runtime.tokenizer import windows

    decoder = model.decoder(lean=True)
    found = windows(model.tokenizer(), text, count, min(WINDOW, decoder.context_length))
    losses = []
    for index, window in enumerate(found):
        scores, loss = _scores(decoder, window)
        # Half precision is finest near zero, where the likely tokens are: it adds less than 1e-6 to a KL.
        np.save(output / f"{index}.npy", np.maximum(scores, -6e4).astype(np.float16))
        losses.append(loss)
        progress.reach((index + 1) / len(found))
    (output / "windows.json").write_text(json.dumps({"windows": found, "losses": losses}))
    perplexity = float(np.exp(np.mean(losses)))
    figures = {"kl": 0.0, "top1": 1.0, "perplexity": perplexity, "perplexity_ratio": 1.0}
    return figures | _labels(decoder, found)


def _labels(decoder: Decoder, found: list[list[int]]) -> dict[str, Any]:
    tokens = sum(len(window) // 2 for window in found)
    return decoder.stamp | {"tokens": tokens}


def against(model: ModelFolder, folder: Path) -> dict[str, Any]:
    """`folder` holds what `reference` wrote."""
    saved = json.loads((folder / "windows.json").read_text())
    decoder = model.decoder()
    kls, agreements, losses = [], [], []
    for index, window in enumerate(saved["windows"]):
        expected = log_softmax(np.load(folder / f"{index}.npy"))
        scores, loss = _scores(decoder, window)
        kls.append(max(0.0, float((np.exp(expected) * (expected - scores)).sum(-1).mean())))
        best = expected[np.arange(len(scores)), scores.argmax(-1)]
        agreements.append(float((best == expected.max(-1)).mean()))
        losses.append(loss)
        progress.reach((index + 1) / len(saved["windows"]))
    interval = intervals.mean_interval(kls)
    return _labels(decoder, saved["windows"]) | {
        "kl": float(np.mean(kls)),
        "kl_interval": interval and (max(0.0, interval[0]), interval[1]),
        "top1": float(np.mean(agreements)),
        "perplexity": float(np.exp(np.mean(losses))),
        "perplexity_ratio": float(np.exp(np.mean(losses) - np.mean(saved["losses"]))),
    }
