"""How far a build's next-token distribution is from the source's. The source's side waits on disk."""

import json
from typing import Any

import numpy as np

from pipelines import progress
from pipelines.job import Job
from pipelines.measure import intervals
from pipelines.runtime import models
from pipelines.runtime.decoder import Decoder, Logits, log_softmax

WINDOW = 512


def _scores(decoder: Decoder, window: list[int]) -> tuple[Logits, float]:
    """Log-probabilities for the second half of `window`, and the mean loss on its real tokens."""
    half = len(window) // 2
    scores = log_softmax(decoder.logits(window[:-1], half))
    return scores, -float(scores[np.arange(half), window[-half:]].mean())


def reference(job: Job) -> dict[str, Any]:
    from pipelines.runtime.tokenizer import load_tokenizer, windows

    decoder = models.open_decoder(job.model(), job.scratch, trust_remote_code=job.trust_remote_code, lean=True)
    tokenizer = load_tokenizer(job.model(), trust_remote_code=job.trust_remote_code)
    text = job.inputs["text"].read_text(encoding="utf-8")
    found = windows(tokenizer, text, job.options["windows"], min(WINDOW, decoder.context_length))
    losses = []
    for index, window in enumerate(found):
        scores, loss = _scores(decoder, window)
        # Half precision is finest near zero, where the likely tokens are: it adds less than 1e-6 to a KL.
        np.save(job.output / f"{index}.npy", np.maximum(scores, -6e4).astype(np.float16))
        losses.append(loss)
        progress.reach((index + 1) / len(found))
    (job.output / "windows.json").write_text(json.dumps({"windows": found, "losses": losses}))
    perplexity = float(np.exp(np.mean(losses)))
    figures = {"kl": 0.0, "top1": 1.0, "perplexity": perplexity, "perplexity_ratio": 1.0}
    return figures | _labels(job, decoder, found)


def _labels(job: Job, decoder: Decoder, found: list[list[int]]) -> dict[str, Any]:
    tokens = sum(len(window) // 2 for window in found)
    return decoder.stamp | {"tokens": tokens, "source": job.options["source"], "protocol": job.options["protocol"]}


def run(job: Job) -> dict[str, Any]:
    folder = job.inputs["reference"]
    saved = json.loads((folder / "windows.json").read_text())
    decoder = models.open_decoder(job.model(), job.scratch)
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
    return _labels(job, decoder, saved["windows"]) | {
        "kl": float(np.mean(kls)),
        "kl_interval": interval and (max(0.0, interval[0]), interval[1]),
        "top1": float(np.mean(agreements)),
        "perplexity": float(np.exp(np.mean(losses))),
        "perplexity_ratio": float(np.exp(np.mean(losses) - np.mean(saved["losses"]))),
    }
