"""What a fit may choose for each matrix, and the bytes that each choice takes."""

from collections.abc import Iterable, Sequence
from typing import Literal

import onnx_ir as ir

from pipelines.quant import prefill
from pipelines.quant.blocks import Format
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import ALIGNMENT, Package

Favour = Literal["size", "speed"] | None
# Nodes, names and alignment that each quantized use adds to the files. An upper bound.
_OVERHEAD_BYTES = 400
_NAME_COPIES = 12


def dividing(matrix: Matrix, blocks: Sequence[int]) -> list[int]:
    return [block for block in blocks if matrix.shape[1] % block == 0] or [min(blocks)]


def formats(matrix: Matrix, blocks: Sequence[int], favour: Favour) -> list[Format]:
    blocks = dividing(matrix, blocks)
    if favour == "speed" and not matrix.lookups:
        blocks = blocks[-1:]
    widths = (4, 6, 8) if favour == "size" and matrix.shape[1] % blocks[0] == 0 else (4, 8)
    return [Format(bits, block) for bits in widths for block in blocks if block in prefill.TIMES[bits]]


def added_bytes(matrix: Matrix, form: Format) -> int:
    uses = matrix.products + 2 * matrix.lookups
    graph = sum(_OVERHEAD_BYTES + _NAME_COPIES * max(len(node.name or ""), len(matrix.name)) for node in uses)
    return form.stored_bytes(matrix.shape) + graph * len(form.planes)


def fixed_bytes(package: Package, quantized: Iterable[Matrix]) -> int:
    """The graphs, and the constants that stay as they are."""
    replaced = {value for matrix in quantized for value in matrix.values()}
    kept = [value.const_value for value in package.constants() if value not in replaced]
    # The graphs' own size includes those that are held in them.
    constants = sum(tensor.nbytes if isinstance(tensor, ir.ExternalTensor) else 0 for tensor in kept)
    return constants + ALIGNMENT * len(kept) + sum(ir.to_proto(model).ByteSize() for model in package.models.values())
