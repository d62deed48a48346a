"""Qwen3.5's text decoder for the builder of onnxruntime-genai 0.15.2.

It takes only the multimodal config, and normalises the linear attention's queries and keys without
transformers' epsilon, which is wrong for short ones. Its three-axis RoPE ignores YaRN. On text the three
axes are equal, so the attention operator's own RoPE is used instead.
"""

from typing import Any

import torch
from onnxruntime_genai.models import builder

_EPSILON = 1e-6  # transformers' `l2norm`


class Qwen35Model(builder.Qwen35TextModel):  # type: ignore[misc]
    model_types = ("qwen3_5", "qwen3_5_text")
    architecture = "Qwen3_5ForConditionalGeneration"
    replaces = "Qwen35TextModel"

    def __init__(self, config: Any, *arguments: Any) -> None:
        options = arguments[-1]
        options["exclude_embeds"] = False
        super().__init__(config, *arguments)
        self.attention_attrs["use_rope_in_attn"] = True
        del self.input_names["position_ids"]

    def make_attention_op(self, name: str, **inputs: Any) -> None:
        inputs["cos_cache"], inputs["sin_cache"] = self.make_rotary_embedding_caches()
        super().make_attention_op(name, **inputs)

    def make_rope_init(self, config: Any) -> None:
        self.rope_attrs["mrope"] = {"sections": [0, 0, 0]}  # Unused, but the builder insists on them.

    def make_position_ids_reformatting(self) -> None:
        pass

    def _make_rotary_caches(self) -> None:
        pass

    def _make_mrope_cos_sin(self, name: str) -> tuple[None, None]:
        return None, None

    def _apply_mrope_rotation(self, layer_id: int, unrotated: str, *_: Any) -> str:
        return unrotated

    def _make_l2_normalize(self, name: str, source: str, width: int, leading_dims: list[Any]) -> str:
        """x / √(Σx² + ε) is an RMS norm with weights of 1 / √width and an epsilon of ε / width."""
        weight, output = "model.constants.l2_norm.weight", f"{name}/output_0"
        if weight not in self.values:
            self.make_initializer(torch.full((width,), width**-0.5), weight, to=self.io_dtype)
        settings = {"epsilon": _EPSILON / width, "axis": -1, "stash_type": 1}
        self.make_node("SimplifiedLayerNormalization", [source, weight], [output], name=name, **settings)
        self.make_value(output, self.io_dtype, [*leading_dims, width])
        return output
