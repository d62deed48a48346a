"""Qwen3-MoE for the builder of onnxruntime-genai 0.15.2, which knows only dense Qwen3.

Mobius 0.1.0 builds it, but runs every expert on every token: sixteen times the work in the 30B-A3B.
"""

import functools
import itertools
from typing import Any

from onnxruntime_genai.models import builder

from pipelines.passes.repairs import experts_dispatch


class _Operators:
    """`op.Mul(a, b)` adds that node to the builder's graph, and returns the name of its output."""

    def __init__(self, model: Any, prefix: str) -> None:
        self._model, self._prefix, self._numbers = model, prefix, itertools.count()

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: str, _outputs: int = 1, **attributes: Any) -> Any:
            name = f"{self._prefix}/{operator}_{next(self._numbers)}"
            outputs = [f"{name}/output_{index}" for index in range(_outputs)]
            self._model.make_node(operator, inputs, outputs, name=name, **attributes)
            return outputs if _outputs > 1 else outputs[0]

        return add


class Qwen3MoeModel(builder.Qwen3Model):  # type: ignore[misc]
    model_types = ("qwen3_moe",)
    architecture = "Qwen3ForCausalLM"
    replaces = "Qwen3Model"

    def make_mlp(self, layer_id: int, mlp: Any, root_input: str) -> None:
        if not hasattr(mlp, "experts"):
            super().make_mlp(layer_id, mlp, root_input)
            return
        op = _Operators(self, f"/model/layers.{layer_id}/mlp")
        sizes = experts_dispatch.Sizes(mlp.gate.num_experts, mlp.gate.top_k, self.hidden_size)

        def product(name: str, weight: Any, rows: str) -> Any:
            name = f"model.layers.{layer_id}.mlp.{name}.weight"
            self.make_initializer(weight.T, name, to=self.io_dtype)
            return op.MatMul(rows, name)

        def products(name: str) -> list[Any]:
            weights = enumerate(getattr(mlp.experts, name))
            return [functools.partial(product, f"experts.{index}.{name}", weight) for index, weight in weights]

        def experts(rows: str, through: experts_dispatch.Through) -> Any:
            gate, up = op.Split(through(products("gate_up_proj"), rows), axis=1, num_outputs=2, _outputs=2)
            return through(products("down_proj"), op.Mul(op.Mul(gate, op.Sigmoid(gate)), up))

        tokens = op.Reshape(root_input, experts_dispatch.ints(op, -1, self.hidden_size))
        probabilities = op.Softmax(product("router", mlp.gate.weight, tokens), axis=-1)
        shares, chosen = op.TopK(probabilities, experts_dispatch.ints(op, sizes.per_token), axis=-1, _outputs=2)
        if mlp.gate.norm_topk_prob:
            shares = op.Div(shares, op.ReduceSum(shares, experts_dispatch.ints(op, 1), keepdims=1))
        output = op.Reshape(experts_dispatch.mix(op, tokens, chosen, shares, sizes, experts), op.Shape(root_input))
        self.make_value(output, self.io_dtype, ["batch_size", "sequence_length", self.hidden_size])
        self.layernorm_attrs["skip_input"] = output
