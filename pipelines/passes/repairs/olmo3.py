"""OLMo 2 and Olmo 3 for the builder of onnxruntime-genai 0.15.2, which knows only the first OLMo.

Mobius 0.1.0 accepts Olmo 3 and builds it wrong. Both normalise what leaves attention
and the MLP instead of what enters, and normalise queries and keys across all heads at once.
"""

from typing import Any

from onnxruntime_genai.models import builder


class Olmo3Model(builder.Model):  # type: ignore[misc]
    model_types = ("olmo2", "olmo3")
    architecture = "OlmoForCausalLM"
    replaces = "OLMoModel"

    def make_attention_init(self, config: Any) -> None:
        super().make_attention_init(config)
        self.attention_attrs["use_packed_matmul"] = False

    def make_attention_qk_norm(self, layer_id: int, attention: Any) -> None:
        for part, width in (("q", self.q_size), ("k", self.kv_size)):
            norm = getattr(attention, f"{part}_norm")
            path = self.attention_attrs[f"{part}_path"]
            self.attention_attrs[f"{part}_path"] = self._norm(layer_id, f"{part}_norm", norm, path, width)

    def make_layer(self, layer_id: int, layer: Any) -> None:
        state = self.layernorm_attrs
        # A block leaves its output in `skip_input`; `root_input` is the residual stream before it.
        stream = state["root_input"] if layer_id == 0 else self._add(layer_id, "input")
        self.make_attention(layer_id, layer.self_attn, root_input=stream)
        self._finish_block(layer_id, "post_attention_layernorm", layer, stream)
        stream = self._add(layer_id, "attention")
        self.make_mlp(layer_id, layer.mlp, root_input=stream)
        self._finish_block(layer_id, "post_feedforward_layernorm", layer, stream)
        state["first_layernorm"] = False
        state["last_layernorm"] = layer_id == self.num_layers - 1

    def _finish_block(self, layer_id: int, norm: str, layer: Any, stream: str) -> None:
        state = self.layernorm_attrs
        state["skip_input"] = self._norm(layer_id, norm, getattr(layer, norm), state["skip_input"], self.hidden_size)
        state["root_input"] = stream

    def _add(self, layer_id: int, place: str) -> str:
        name = f"/model/layers.{layer_id}/{place}_residual/Add"
        inputs = [self.layernorm_attrs["root_input"], self.layernorm_attrs["skip_input"]]
        self.make_add(name, inputs, self.io_dtype, ["batch_size", "sequence_length", self.hidden_size])
        return f"{name}/output_0"

    def _norm(self, layer_id: int, place: str, norm: Any, source: str, width: int) -> str:
        name = f"/model/layers.{layer_id}/{place}/SimplifiedLayerNormalization"
        weight, output = f"model.layers.{layer_id}.{place}.weight", f"{name}/output_0"
        self.make_initializer(norm.weight, weight, to=self.io_dtype)
        self.make_node(
            "SimplifiedLayerNormalization",
            inputs=[source, weight],
            outputs=[output],
            name=name,
            epsilon=self.layernorm_attrs["epsilon"],
            axis=-1,
            stash_type=1,
        )
        self.make_value(output, self.io_dtype, shape=["batch_size", "sequence_length", width])
        return output
