"""Quantized weights in the form that onnxruntime-web multiplies quickly.

Its wasm has no kernel for MatMulNBits but one that turns the whole matrix into floats, for every token. Its integer
MatMul has SIMD, but takes 8-bit activations, which a language model's outliers don't survive. So each row of
activations goes in as two rows, its high and its low byte, and the two products are added.

Four-bit codes are unpacked to bytes by nodes that the runtime folds at load. They save download, and cost memory.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from olive.passes import Pass

from pipelines import progress
from pipelines.passes import handlers
from pipelines.quant import integers, stored
from pipelines.quant.editing import Editor
from pipelines.runtime.package import Package, WeightFile

_ZERO, _ONE = np.uint8(integers.ZERO), np.float32(1)
_HIGH, _LOW = np.float32(127), np.float32(254)  # The high byte's range, and the low byte's steps in one of its steps.


class _Matrix:
    """One matrix's new constants, and the nodes that use them."""

    def __init__(self, edit: Editor, uses: list[ir.Node], weights: WeightFile) -> None:
        def keep(role: str, array: Any) -> ir.Value:
            value = edit.constant(array, f"{old.name}.int.{role}")
            assert value.const_value is not None
            value.const_value = weights.store(value.const_value)
            return value

        self._edit, old = edit, stored.of(uses[0])
        padded = old.packed[0].size * 8 // old.bits
        self._width = min(node.attributes.get_int("K", padded) for node in uses)
        self._input_scales = None
        if old.bits == 8:
            whole = integers.whole_bytes(old, self._width)
            self._bytes, self._scales = keep("codes", whole.codes), keep("scales", whole.scales)
            self._input_scales = keep("input_scales", whole.input_scales)
            return
        halves = integers.nibbles(old)
        packed, self._scales = keep("nibbles", halves.codes), keep("scales", halves.scales)
        low, high = edit("BitwiseAnd", packed, np.uint8(15)), edit("BitShift", packed, np.uint8(4), direction="RIGHT")
        spread = edit("Mul", edit("Concat", low, high, axis=1), keep("steps", halves.steps))
        self._bytes = edit("Reshape", edit("Add", spread, keep("offsets", halves.offsets)), [padded, -1])
        if self._width < padded:
            self._bytes = edit("Slice", self._bytes, [0], [self._width], [0])

    def product(self, node: ir.Node) -> ir.Value:
        edit, rows = self._edit, node.inputs[0]
        if self._input_scales is not None:
            rows = edit("Mul", rows, self._input_scales)
        peak = edit("Max", edit("ReduceMax", edit("Abs", rows), [-1]), np.float32(1e-30))
        unit = edit("Div", peak, _HIGH)
        exact = edit("Div", rows, unit)
        high = edit("Round", exact)
        low = edit("Mul", edit("Sub", exact, high), _LOW)
        both = edit("QuantizeLinear", edit("Concat", high, low, axis=0), _ONE, _ZERO)
        products = edit("MatMulIntegerToFloat", both, self._bytes, _ONE, self._scales, _ZERO, _ZERO)
        high, low = edit.many(2, "Split", products, axis=0, num_outputs=2)
        result = edit("Mul", edit("Add", high, edit("Div", low, _LOW)), unit)
        bias = node.inputs[5] if len(node.inputs) > 5 else None
        return result if bias is None else edit("Add", result, bias)

    def lookup(self, node: ir.Node) -> ir.Value:
        edit, tokens = self._edit, node.inputs[1]
        flat = edit("Reshape", tokens, [-1])
        codes = edit("Cast", edit("Gather", self._bytes, flat, axis=1), to=ir.DataType.FLOAT)
        rows = edit("Transpose", edit("Mul", edit("Sub", codes, np.float32(_ZERO)), edit("Gather", self._scales, flat)))
        if self._input_scales is not None:
            rows = edit("Mul", rows, self._input_scales)
        return edit("Reshape", rows, edit("Concat", edit("Shape", tokens), [self._width], axis=0))


class PressIntegerMatMuls(Pass):  # type: ignore[misc]
    """Rewrites every MatMulNBits and GatherBlockQuantized of a float32 model. Tied weights stay tied."""

    _accepts_composite_model = True

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        return {}

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        package, weights = Package.open(handlers.folder_of(model)), WeightFile(Path(output_model_path))
        uses = defaultdict[tuple[str, Any], list[ir.Node]](list)
        for part, graphs in package.models.items():
            for node in graphs.graph:
                if node.op_type in {stored.PRODUCT, stored.LOOKUP}:
                    uses[part, stored.identity(node)].append(node)
        editors = {part: Editor(graphs.graph, f"/{part}/int") for part, graphs in package.models.items()}
        for done, ((part, _), nodes) in enumerate(uses.items(), 1):
            matrix = _Matrix(editors[part], nodes, weights)
            for node in nodes:
                editors[part].replace(node, (matrix.product if node.op_type == stored.PRODUCT else matrix.lookup)(node))
            progress.reach(done / len(uses))
        package.save(weights)
        return handlers.handler(weights.folder)
