"""The source model generating text in plain PyTorch, which is what the artifacts are timed against."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import DynamicCache, StaticCache

from pipelines import machine
from pipelines.runtime import source_model
from pipelines.runtime.tokenizer import stop_tokens


class TorchModel:
    def __init__(
        self, folder: Path, *, precision: str = "fp32", compiled: bool = False, trust_remote_code: bool = False
    ) -> None:
        """`precision` is fp32, bf16, or int8 for torchao's weight-only int8 on bf16."""
        self._device = source_model.best_device()
        dtype = torch.float32 if precision == "fp32" else torch.bfloat16
        self._model = source_model.load_stored(folder, trust_remote_code=trust_remote_code, dtype=dtype)
        self._model.to(self._device)
        if precision == "int8":
            from torchao.quantization import Int8WeightOnlyConfig, quantize_

            head = self._model.get_output_embeddings()
            head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
            quantize_(self._model, Int8WeightOnlyConfig())
        # As in gpt-fast, only the decoding step is compiled, over a cache of fixed size.
        self._step = torch.compile(self._model.forward, dynamic=False) if compiled else self._model.forward
        self._compiled = compiled
        self._stops = set(stop_tokens(folder, trust_remote_code=trust_remote_code))
        self.context_length: int = source_model.context_length(self._model.config)
        self.stamp = {"ran_on": self._device.type, "hardware": machine.describe(self._device.type)}

    def bytes_per_token(self) -> int:
        """The weights that a decoding step reads: every Linear, the head included."""

        def stored(tensor: Any) -> int:
            if hasattr(tensor, "__tensor_flatten__"):
                return sum(stored(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0])
            return int(tensor.nbytes)

        modules = [*self._model.get_decoder().modules(), self._model.get_output_embeddings()]
        experts = [module for module in modules if source_model.holds_experts(module)]
        config = self._model.config.get_text_config()
        used = getattr(config, "top_k_experts", None) or getattr(config, "num_experts_per_tok", None) or 0
        routed = sum(stored(weight) * used // len(weight) for m in experts for weight in m.parameters())
        return routed + sum(stored(module.weight) for module in modules if isinstance(module, torch.nn.Linear))

    def generate(self, prompt: Sequence[int], count: int, *, stop: bool = True) -> Iterator[int]:
        """Greedy tokens. Each is on the host when it is yielded, so timing this waits for the device."""
        config = self._model.config
        cache = StaticCache(config, len(prompt) + count) if self._compiled else DynamicCache(config=config)
        tokens, forward = list(prompt), self._model.forward
        for _ in range(count):
            with torch.no_grad():
                inputs = torch.tensor([tokens], device=self._device)
                logits = forward(input_ids=inputs, cache=cache, use_cache=True, logits_to_keep=1).logits
            tokens, forward = [int(logits[0, -1].argmax())], self._step
            yield tokens[0]
            if stop and tokens[0] in self._stops:
                return
