"""The PyTorch source model as a `Decoder`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import DynamicCache

from pipelines import machine
from pipelines.runtime import source_model
from pipelines.runtime.decoder import Decoder, Logits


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
        self._cache = DynamicCache()
        self.context_length = self._model.config.get_text_config().max_position_embeddings
        self.parameters = self._model.num_parameters()
        self.stamp = {"ran_on": self._device.type, "hardware": machine.describe(self._device.type)}

    @torch.inference_mode()
    def _forward(self, tokens: Sequence[int], past: int, keep: int) -> Logits:
        # Without a config the cache keeps whole sequences in sliding layers too, so that it can be cut back.
        if not past:
            self._cache = DynamicCache()
        elif surplus := self._cache.get_seq_length() - past:
            self._cache.crop(-surplus)
        inputs = torch.tensor([tokens], device=self._device)
        output = self._model(input_ids=inputs, cache=self._cache, use_cache=True, logits_to_keep=keep)
        logits: Logits = output.logits[0].float().cpu().numpy()
        return logits
