"""Gemma 3's text decoder for the builder of onnxruntime-genai 0.15.2.

It reads a RoPE setting that transformers 5 no longer has. Mobius 0.1.0 accepts the architecture and builds it wrong.
"""

from typing import Any

from onnxruntime_genai.models import builder


class Gemma3Model(builder.Gemma3Model):  # type: ignore[misc]
    model_types = ("gemma3", "gemma3_text")
    architecture = "Gemma3ForCausalLM"
    replaces = "Gemma3Model"

    def __init__(self, config: Any, *arguments: Any) -> None:
        config.rope_local_base_freq = None
        super().__init__(config, *arguments)

    def make_rotary_embedding_multi_cache(self) -> None:
        """`LayerAttention` makes a table for each kind of layer."""
