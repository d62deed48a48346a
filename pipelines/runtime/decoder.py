"""Next-token logits from any kind of model, never computing a shared prefix twice."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipelines.models import layout

Logits = NDArray[np.float32]
Window = list[tuple[list[int], int]]  # Sequences, each with how many of its last tokens are scored.


class Decoder(ABC):
    """Remembers the keys and values of the last sequence, so ask for sequences in sorted order."""

    context_length: int
    parameters = 0  # Known for a PyTorch model.
    is_rounded = False  # Its logits are near its model's, not equal to them.
    stamp: dict[str, str]  # ran_on and hardware

    def __init__(self, folder: Path) -> None:
        self._cached: Sequence[int] = ()
        self._rope_switch = 0
        if (folder / "config.json").is_file():
            config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
            rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
            if "long_factor" in rope:
                self._rope_switch = (rope | config)["original_max_position_embeddings"]

    def logits(self, tokens: Sequence[int], keep: int) -> Logits:
        """[keep, vocabulary]: what follows each of the last `keep` tokens."""
        limit = min(len(self._cached), len(tokens) - keep)
        if (len(self._cached) > self._rope_switch) != (len(tokens) > self._rope_switch):
            limit = 0  # LongRoPE rotates every key differently once the sequence is long.
        shared = next((i for i in range(limit) if self._cached[i] != tokens[i]), limit)
        self._cached = ()
        logits = self._forward(tokens[shared:], shared, keep)
        self._cached = tuple(tokens)
        return logits

    @abstractmethod
    def _forward(self, tokens: Sequence[int], past: int, keep: int) -> Logits:
        """Run `tokens` after the first `past` cached positions."""

    def lanes(self) -> list["Decoder"]:
        """Decoders that may be used at the same time, each from a thread of its own."""
        return [self]


def is_onnx(folder: Path) -> bool:
    return (folder / layout.GENAI_CONFIG).is_file()


def log_softmax(logits: NDArray[np.floating]) -> Logits:
    shifted = logits.astype(np.float32) - logits.max(-1, keepdims=True)
    result: Logits = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result
