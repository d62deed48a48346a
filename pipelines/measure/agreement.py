"""Judging an artifact's logits against the source's."""

import numpy as np

from pipelines.record import Check
from pipelines.runtime.decoder import Logits, log_softmax

# By the narrowest number type involved. The error is the root mean square of the logits' difference
# over their spread: 0 for the same model, 1.4 for an unrelated one. docs/figures.md has measured values.
FLOAT_ERROR = {"fp32": 1e-3, "int16": 0.01, "fp16": 0.03, "bf16": 0.08}
_QUANTIZED_CEILING = {8: (0.2, 0.1), 4: (0.75, 1.5)}  # Bits -> (error, KL).
# Knowing nothing gives the vocabulary's size as the perplexity. A model that works is far below this power of it.
_SANE_POWER = 0.7


def relative_error(reference: Logits, logits: Logits) -> float:
    difference = logits - reference
    return float(np.sqrt(difference.var(-1).mean() / reference.var(-1).mean()))


def kl_divergences(reference: Logits, logits: Logits) -> Logits:
    expected = log_softmax(reference)
    divergences: Logits = (np.exp(expected) * (expected - log_softmax(logits))).sum(-1)
    return divergences


def _unusable(name: str, reference: Logits, logits: Logits) -> Check | None:
    if logits.shape != reference.shape:
        return Check(name=name, passed=False, detail=f"logits of shape {logits.shape}, not {reference.shape}")
    if not np.isfinite(logits).all():
        return Check(name=name, passed=False, detail="the logits hold NaN or infinity")
    return None


def parity(reference: Logits, logits: Logits, number_type: str, name: str = "matches the source") -> Check:
    if problem := _unusable(name, reference, logits):
        return problem
    error, limit = relative_error(reference, logits), FLOAT_ERROR[number_type]
    largest = float(np.abs(logits - reference).max())
    detail = f"logit error {error:.2g} (limit {limit:g}), largest difference {largest:.2g}, over {len(logits)} tokens"
    return Check(name=name, passed=error <= limit, detail=detail)


def under_ceiling(reference: Logits, logits: Logits, bits: int) -> Check:
    name = "stays near the source"
    if problem := _unusable(name, reference, logits):
        return problem
    most_error, most_kl = _QUANTIZED_CEILING[8 if bits >= 8 else 4]
    error, kl = relative_error(reference, logits), float(kl_divergences(reference, logits).mean())
    detail = (
        f"KL {kl:.2g} (limit {most_kl:g}), logit error {error:.2g} (limit {most_error:g}), over {len(logits)} tokens"
    )
    return Check(name=name, passed=error <= most_error and kl <= most_kl, detail=detail)


def finite(logits: Logits) -> Check:
    passed = bool(np.isfinite(logits).all())
    detail = f"over {len(logits)} tokens" if passed else "the logits hold NaN or infinity"
    return Check(name="gives finite logits", passed=passed, detail=detail)


def predicts_text(logits: Logits, tokens: list[int]) -> Check:
    loss = -float(log_softmax(logits[:-1])[np.arange(len(tokens) - 1), tokens[1:]].mean())
    perplexity, limit = float(np.exp(min(loss, 50))), logits.shape[-1] ** _SANE_POWER
    detail = f"perplexity {perplexity:,.0f} on {len(tokens)} tokens of plain English (limit {limit:,.0f})"
    if perplexity > limit:
        detail += "; if the model is meant to be so, name its PyTorch model with --source"
    return Check(name="predicts ordinary text", passed=perplexity <= limit, detail=detail)
