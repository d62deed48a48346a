"""Dense Granite 4 for the builder of onnxruntime-genai 0.15.2, which knows only Granite 3.

Its checkpoints are hybrids in name only: with no Mamba layer and no experts, what is left is Granite 3
with other names for its MLP. Mobius 0.1.0 asserts that there are experts.
"""

from typing import Any

from onnxruntime_genai.models import builder


class Granite4Model(builder.GraniteModel):  # type: ignore[misc]
    model_types = ("granitemoehybrid",)
    architecture = "GraniteForCausalLM"
    replaces = "GraniteModel"

    def __init__(self, config: Any, *arguments: Any) -> None:
        config.intermediate_size = config.shared_intermediate_size
        super().__init__(config, *arguments)

    def make_layer(self, layer_id: int, layer: Any) -> None:
        layer.mlp = layer.shared_mlp
        layer.mlp.gate_up_proj, layer.mlp.down_proj = layer.mlp.input_linear, layer.mlp.output_linear
        super().make_layer(layer_id, layer)
