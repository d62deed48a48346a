"""The PyTorch source model as a `Decoder`."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from pipelines import machine
from pipelines.runtime import source_model
from pipelines.runtime.decoder import Decoder, Logits, Tokens

_BATCHED_LENGTH = 256  # Each ending gets a copy of the context's keys and values.


class TorchDecoder(Decoder):
    def __init__(
        self, folder: Path, *, trust_remote_code: bool = False, lean: bool = False, quick: bool = False
    ) -> None:
        """`lean` spares memory. `quick` lets it round to bf16 where that gains time; see `is_rounded`."""
        super().__init__(folder)
        self._device = source_model.best_device()
        self.is_rounded = quick and source_model.runs_in_bf16(folder, self._device)
        load = source_model.load_lean if lean else source_model.load_float32
        if self.is_rounded:
            load = source_model.load_rounded
        self._model = load(folder, self._device, trust_remote_code=trust_remote_code)
        self._cache = DynamicCache(config=self._model.config)
        self.recurrent = any(isinstance(layer, LinearAttentionCacheLayerMixin) for layer in self._cache.layers)
        self.context_length = source_model.context_length(self._model.config)
        self.parameters = source_model.exported_parameters(self._model)
        self.stamp = {"ran_on": self._device.type, "hardware": machine.describe(self._device.type)}

    def _snapshot(self) -> Any:
        return copy.deepcopy(self._cache)

    def _restore(self, snapshot: Any) -> None:
        self._cache = DynamicCache(config=self._model.config) if snapshot is None else copy.deepcopy(snapshot)

    def _cut_back(self, past: int) -> None:
        # Without a config the cache keeps whole sequences in sliding layers too, so that it can be cut back.
        if not past:
            self._cache = DynamicCache()
        elif surplus := self._cache.get_seq_length() - past:
            self._cache.crop(-surplus)

    @torch.inference_mode()
    def _forward(self, tokens: Sequence[int], past: int, keep: int) -> Logits:
        if not self.recurrent:  # A snapshot has the keys and values too.
            self._cut_back(past)
        inputs = torch.tensor([tokens], device=self._device)
        output = self._model(input_ids=inputs, cache=self._cache, use_cache=True, logits_to_keep=keep)
        logits: Logits = output.logits[0, -keep:].float().cpu().numpy()
        return logits

    @torch.inference_mode()
    def branches(self, context: Tokens, endings: Sequence[Tokens]) -> list[Logits]:
        """Short endings go in one batch, since a pass of a few tokens costs nearly as much as one of dozens."""
        starts = list(dict.fromkeys(ending[:-1] for ending in endings if len(ending) > 1))
        longest = max(map(len, starts), default=0)
        most = min(_BATCHED_LENGTH, self._rope_switch or _BATCHED_LENGTH)
        if self.recurrent or len(starts) < 2 or len(context) + longest > most:
            return super().branches(context, endings)
        first = self.logits(context, 1)
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(len(starts))
        # What is padded on the right comes after every token that is read, so it needs no mask.
        inputs = torch.tensor([start + start[-1:] * (longest - len(start)) for start in starts], device=self._device)
        logits = self._model(input_ids=inputs, cache=cache, use_cache=True).logits.float().cpu().numpy()
        found = {start: np.concatenate([first, rows[: len(start)]]) for start, rows in zip(starts, logits, strict=True)}
        return [found.get(ending[:-1], first) for ending in endings]
