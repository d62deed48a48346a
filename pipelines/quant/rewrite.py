"""Replacing a matrix's MatMuls and Gathers with onnxruntime's quantized operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipelines.quant.blocks import Quantized, largest
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import WeightFile

_DOMAIN = "com.microsoft"
_INT8_ACTIVATIONS = 4  # The `accuracy_level` that selects the fast CPU kernel.
_NF4_BLOCK = 64
# The quantiles of QLoRA (Dettmers et al., 2023), as MatMulBnb4 decodes them.
_NF4 = torch.tensor(
    [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0]  # noqa: RUF005
    + [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1]
)


class _Editor:
    """Adds one matrix's constants, once per graph, and nodes in front of the one they replace."""

    def __init__(self, matrix: Matrix, weights: WeightFile) -> None:
        self._matrix, self._weights = matrix, weights

    def constant(self, old: ir.Node, role: str, array: NDArray[Any]) -> ir.Value:
        assert old.graph is not None
        name = f"{self._matrix.name}.{role}"
        if name not in old.graph.initializers:
            old.graph.register_initializer(self._weights.add(name, array))
        return old.graph.initializers[name]

    def node(self, old: ir.Node, op: str, inputs: Sequence[ir.Value | None], role: str, **attributes: Any) -> ir.Value:
        assert old.graph is not None
        domain = "" if op in {"Cast", "Reshape", "Slice"} else _DOMAIN
        if domain:
            old.graph.opset_imports[domain] = 1
        node = ir.node(op, inputs, attributes, domain=domain, name=f"{old.name or old.outputs[0].name}/{role}")
        node.outputs[0].name = f"{node.name}/output_0"
        old.graph.insert_before(old, node)
        return node.outputs[0]

    def scales(self, old: ir.Node, scales: Tensor) -> ir.Value:
        """Half-precision scales are widened by a Cast, which onnxruntime folds when it loads the model."""
        dtype, array = self._matrix.dtype, scales.cpu().numpy()
        if scales.dtype == torch.float16 and dtype == ir.DataType.FLOAT:
            return self.node(old, "Cast", [self.constant(old, "scales", array)], "scales", to=dtype)
        return self.constant(old, "scales", array.astype(dtype.numpy()))

    def replace(self, nodes: list[ir.Node], build: Callable[[ir.Node], ir.Value]) -> None:
        for old in nodes:
            assert old.graph is not None
            new, output = build(old), old.outputs[0]
            new.name, new.type, new.shape = output.name, output.type, output.shape
            output.replace_all_uses_with(new, replace_graph_outputs=True)
            old.graph.remove(old, safe=True)


def _packed(codes: Tensor, bits: int, multiple: int) -> NDArray[np.uint8]:
    array: NDArray[np.uint8] = codes.cpu().contiguous().numpy()
    if missing := -array.shape[1] % multiple:
        array = np.pad(array, ((0, 0), (0, missing)))
    if bits == 8:
        return array
    pairs = array.view("<u2")  # Whole pairs vectorise; every other byte does not.
    packed: NDArray[np.uint8] = (pairs | pairs >> 4).astype(np.uint8)
    return packed


def as_blocks(matrix: Matrix, quantized: Quantized, weights: WeightFile) -> None:
    """MatMulNBits for the products and GatherBlockQuantized for the lookups, on the same bytes."""
    edit, form = _Editor(matrix, weights), quantized.format
    rows, width = matrix.shape
    codes = _packed(quantized.codes, form.bits, form.block).reshape(rows, -1, form.block * form.bits // 8)
    zeros = _packed(quantized.zeros, form.bits, 8 // form.bits)
    layout = {"bits": form.bits, "block_size": form.block}

    def operands(old: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value]:
        return (
            edit.constant(old, "codes", codes),
            edit.scales(old, quantized.scales),
            edit.constant(old, "zeros", zeros),
        )

    def product(old: ir.Node) -> ir.Value:
        speed = {"accuracy_level": _INT8_ACTIVATIONS} if matrix.dtype == ir.DataType.FLOAT else {}
        inputs = [old.inputs[0], *operands(old)]
        return edit.node(old, "MatMulNBits", inputs, "quantized", K=width, N=rows, **layout, **speed)

    def lookup(old: ir.Node) -> ir.Value:
        table, scales, zero_points = operands(old)
        table = edit.node(old, "Reshape", [table, edit.constant(old, "shape", np.array([rows, -1]))], "table")
        found = edit.node(old, "GatherBlockQuantized", [table, old.inputs[1], scales, zero_points], "rows", **layout)
        if width % form.block == 0:
            return found
        bounds = [edit.constant(old, role, np.array([n])) for role, n in (("start", 0), ("end", width), ("axis", -1))]
        return edit.node(old, "Slice", [found, *bounds], "unpadded")

    edit.replace(matrix.products, product)
    edit.replace(matrix.lookups, lookup)


def as_nf4(matrix: Matrix, values: Tensor, weights: WeightFile) -> None:
    """MatMulBnb4, whose blocks run across row ends and whose first code is the high nibble."""
    largest(values, matrix.name)
    flat = values.float().reshape(-1)
    blocks = torch.nn.functional.pad(flat, (0, -len(flat) % _NF4_BLOCK)).reshape(-1, _NF4_BLOCK)
    peaks = blocks.abs().amax(1, keepdim=True)
    codes = torch.bucketize(blocks / peaks.clamp(min=1e-30), (_NF4[1:] + _NF4[:-1]) / 2, out_int32=True)
    pairs = codes.to(torch.uint8).reshape(-1, 2)[: (len(flat) + 1) // 2]
    packed = (pairs[:, 0] << 4 | pairs[:, 1]).numpy()
    edit, (rows, width) = _Editor(matrix, weights), matrix.shape

    def product(old: ir.Node) -> ir.Value:
        inputs = [old.inputs[0], edit.constant(old, "codes", packed), edit.scales(old, peaks.reshape(-1))]
        return edit.node(old, "MatMulBnb4", inputs, "quantized", K=width, N=rows, block_size=_NF4_BLOCK, quant_type=1)

    edit.replace(matrix.products, product)
