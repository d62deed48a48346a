"""Gemma 4's mixture of experts in standard operators (mobius-onnx 0.1.0).

Mobius hands the experts to onnxruntime's `MoE` operator, which gates with SiLU where Gemma uses GELU,
applies softmax to what are already probabilities, and leaves out the per-expert scale. The logits are
wrong and nothing fails.
"""

import dataclasses
import functools
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import onnx_ir as ir
import torch
from mobius.components import Linear
from mobius.models import gemma4
from onnxscript import nn

from pipelines.passes.repairs import experts_dispatch

_layer_init = gemma4.Gemma4DecoderLayer.__init__
_capabilities = gemma4.ep_capabilities
_remap = gemma4._remap_moe_expert_weights


def install(stack: ExitStack) -> None:
    stack.enter_context(patch.object(gemma4.Gemma4DecoderLayer, "__init__", _init))
    stack.enter_context(patch.object(gemma4.Gemma4DecoderLayer, "_dispatch_moe_fallback", _dispatch))
    stack.enter_context(patch.object(gemma4, "_remap_moe_expert_weights", _split_weights))
    stack.enter_context(
        patch.object(gemma4, "ep_capabilities", lambda: dataclasses.replace(_capabilities(), supports_fused_moe=False))
    )


def _init(self: Any, config: Any, *arguments: Any, **options: Any) -> None:
    _layer_init(self, config, *arguments, **options)
    if config.enable_moe_block:
        del self._parameters["fc1_experts_weights"], self._parameters["fc2_experts_weights"]
        hidden, inner, experts = config.hidden_size, config.moe_intermediate_size, range(config.num_local_experts)
        self.fc1_experts_weights = nn.ModuleList([Linear(hidden, 2 * inner, bias=False) for _ in experts])
        self.fc2_experts_weights = nn.ModuleList([Linear(inner, hidden, bias=False) for _ in experts])


def _split_weights(weights: dict[str, torch.Tensor], config: Any) -> None:
    for key in [key for key in weights if key.endswith(".router.scale")]:
        weights[key] = weights[key].float()  # Mobius folds a constant into it, which bf16 would round.
    _remap(weights, config)
    for key in [key for key in weights if key.endswith("_experts_weights")]:
        for expert, matrix in enumerate(weights.pop(key)):
            weights[f"{key}.{expert}.weight"] = matrix


def _dispatch(self: Any, op: Any, tokens: ir.Value, probabilities: ir.Value) -> Any:
    ints = functools.partial(experts_dispatch.ints, op)
    shares, chosen = op.TopK(probabilities, ints(self._top_k), axis=-1, _outputs=2)
    shares = op.Div(shares, op.ReduceSum(shares, ints(1), keepdims=1))
    shares = op.Mul(shares, op.Gather(self.router.per_expert_scale, chosen, axis=0))

    def experts(rows: Any, through: experts_dispatch.Through) -> Any:
        first = [functools.partial(expert, op) for expert in self.fc1_experts_weights]
        second = [functools.partial(expert, op) for expert in self.fc2_experts_weights]
        gate, up = op.Split(through(first, rows), axis=1, num_outputs=2, _outputs=2)
        return through(second, op.Mul(op.Gelu(gate, approximate="tanh"), up))

    sizes = experts_dispatch.Sizes(self._num_experts, self._top_k, self._hidden_size)
    return experts_dispatch.mix(op, tokens, chosen, shares, sizes, experts)
