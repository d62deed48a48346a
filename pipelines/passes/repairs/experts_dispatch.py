"""A mixture of experts in standard operators, for the repairs of both exporters.

Tokens are sorted by expert, so each expert runs only on its own. An expert is a pair of plain MatMuls,
which the quantizers treat like any other. `op` adds a node to the graph, as onnxscript's builder does.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

# (a function for each expert, rows sorted by expert) -> each row through its own expert's function
Through = Callable[[Sequence[Callable[[Any], Any]], Any], Any]


class Sizes(NamedTuple):
    experts: int
    per_token: int
    width: int


def ints(op: Any, *values: int) -> Any:
    return op.Constant(value_ints=list(values))


def mix(op: Any, tokens: Any, chosen: Any, shares: Any, sizes: Sizes, experts: Callable[[Any, Through], Any]) -> Any:
    """[tokens, width]: each token's `chosen` experts, weighted by their `shares`."""
    slots = op.Reshape(chosen, ints(op, -1))
    _, order = op.TopK(slots, op.Shape(slots), largest=0, _outputs=2)
    _, restore = op.TopK(order, op.Shape(slots), largest=0, _outputs=2)
    is_chosen = op.Equal(op.Unsqueeze(slots, ints(op, 1)), ints(op, *range(sizes.experts)))
    counts = op.ReduceSum(op.Cast(is_chosen, to=ir.DataType.INT64), ints(op, 0), keepdims=0)

    def through(functions: Sequence[Callable[[Any], Any]], rows: Any) -> Any:
        parts = op.Split(rows, counts, axis=0, _outputs=sizes.experts)
        return op.Concat(*(function(part) for function, part in zip(functions, parts, strict=True)), axis=0)

    rows = experts(op.Gather(tokens, op.Div(order, ints(op, sizes.per_token)), axis=0), through)
    rows = op.Reshape(op.Gather(rows, restore, axis=0), ints(op, -1, sizes.per_token, sizes.width))
    return op.ReduceSum(op.Mul(rows, op.Unsqueeze(shares, ints(op, 2))), ints(op, 1), keepdims=0)
