"""Give each layer the attention that transformers gives it (onnxruntime-genai 0.15.2).

The builder has one sliding window and one RoPE table for the whole model. It ignores YaRN unless
`beta_fast` is spelled out and then rounds its ramp differently, and it asks for `position_ids` on
SmolLM3's layers without RoPE. All but the last give wrong logits and no error. Where it does know
of layers with and without a window, it assumes their pattern. It also looks for some RoPE settings
where transformers 4 kept them.
"""

from typing import Any

import torch
from onnx_ir.tensor_adapters import to_torch_dtype
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


class LayerAttention:
    """Mixin for a builder class; it comes first in the bases."""

    # Provided by the builder.
    attention_attrs: dict[str, Any]
    rope_attrs: dict[str, Any]
    values: dict[str, Any]
    window_size: int | None
    context_length: int
    head_size: int
    io_dtype: Any
    make_initializer: Any

    def __init__(self, config: Any, *arguments: Any) -> None:
        self.source_config = config
        self.layer_type: str | None = None
        rope = getattr(config, "rope_parameters", None) or {}
        if "partial_rotary_factor" in rope:
            config.partial_rotary_factor = rope["partial_rotary_factor"]
        if "rope_type" in rope:
            rope.setdefault("type", rope["rope_type"])
        super().__init__(config, *arguments)  # type: ignore[call-arg]

    def is_local(self, layer_id: int) -> bool:
        layer_types = getattr(self.source_config, "layer_types", None)
        return not layer_types or layer_types[layer_id] != "full_attention"

    def make_attention(self, layer_id: int, *arguments: Any, **options: Any) -> None:
        config = self.source_config
        layer_types = getattr(config, "layer_types", None)
        self.layer_type = layer_types[layer_id] if layer_types else None
        self.window_size = (self.is_local(layer_id) and getattr(config, "sliding_window", None)) or -1
        # Despite its name, `no_rope_layers` holds 1 for a layer that has RoPE.
        rope_layers = getattr(config, "no_rope_layers", None)
        self.attention_attrs["rope"] = bool(rope_layers[layer_id]) if rope_layers else True
        super().make_attention(layer_id, *arguments, **options)  # type: ignore[misc]

    def make_rotary_embedding_caches(self, **options: Any) -> Any:
        parameters = self.source_config.rope_parameters
        if parameters is None:  # HunYuan's class has turned them into a plain base.
            return super().make_rotary_embedding_caches(**options)  # type: ignore[misc]
        layer_type = self.layer_type if self.layer_type in parameters else None
        parameters = parameters[layer_type] if layer_type else parameters
        if parameters["rope_type"] == "longrope":  # Two tables and a switch, which the builder gets right.
            return super().make_rotary_embedding_caches(**options)  # type: ignore[misc]

        suffix = f".{layer_type}" if layer_type else ""
        names = (f"cos_cache{suffix}", f"sin_cache{suffix}")
        if names[0] not in self.values:
            frequencies, scale = self._frequencies(parameters, layer_type)
            angles = torch.outer(torch.arange(self.context_length, dtype=torch.float32), frequencies)
            for name, table in zip(names, (angles.cos(), angles.sin()), strict=True):
                self.make_initializer((table * scale).to(to_torch_dtype(self.io_dtype)), name)
        return names

    def _frequencies(self, parameters: dict[str, Any], layer_type: str | None) -> tuple[torch.Tensor, float]:
        if parameters["rope_type"] != "default":
            compute = ROPE_INIT_FUNCTIONS[parameters["rope_type"]]
            frequencies, scale = compute(self.source_config, layer_type=layer_type)
            return frequencies, scale
        width = int(self.head_size * parameters.get("partial_rotary_factor", 1.0))
        return 1.0 / parameters["rope_theta"] ** (torch.arange(0, width, 2).float() / width), 1.0
