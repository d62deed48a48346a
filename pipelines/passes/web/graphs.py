"""What every graph needs for Transformers.js and its default runtime."""

import re

import numpy as np
import onnx_ir as ir

from pipelines.quant import stored
from pipelines.quant.editing import Editor


def with_plain_lookups(graph: ir.Graph) -> None:
    """The default wasm has no GatherBlockQuantized. Gather, Cast, Sub and Mul give the same rows from its bytes."""
    edit = Editor(graph, "/lookup")
    for node in [node for node in graph if node.op_type == stored.LOOKUP]:
        table, tokens = stored.of(node), node.inputs[1]
        number = next(value.dtype for value in graph.outputs if value.name == "logits")
        assert number is not None
        tables = {"codes": table.packed, "zeros": table.zeros[..., None], "scales": table.scales[..., None]}
        codes, zeros, scales = (edit.constant(array, f"{table.name}.lookup.{role}") for role, array in tables.items())
        codes, zeros = (edit("Cast", edit("Gather", value, tokens), to=number) for value in (codes, zeros))
        # Cast first, which happens at load: a GPU without shader-f16 can't gather half-precision scales.
        scales = edit("Gather", edit("Cast", scales, to=number), tokens)
        if table.bits == 4:
            sixteen = np.array(16, number.numpy())
            codes = edit("Unsqueeze", codes, [-1])
            high = edit("Floor", edit("Div", codes, sixteen))
            pairs = edit("Concat", edit("Sub", codes, edit("Mul", high, sixteen)), high, axis=-1)
            codes = edit("Reshape", pairs, [0, 0, 0, -1])
        edit.replace(node, edit("Reshape", edit("Mul", edit("Sub", codes, zeros), scales), [0, 0, -1]))


def with_last_logits(graph: ir.Graph) -> None:
    """Transformers.js asks for the last position alone if it can. A long prompt's logits would fill wasm's memory."""
    graph.sort()
    hidden = next(node for node in reversed(graph) if node.op_type.endswith("Normalization")).outputs[0]
    uses = list(hidden.uses())
    waiting = [node for node, _ in uses]
    while waiting:  # The runtime shares buffers between values whose shapes have the same names.
        node = waiting.pop()
        waiting += node.successors()
        for value in node.outputs:
            value.shape = (
                ir.Shape(["batch_size", "kept", value.shape[2]]) if value.is_graph_output() and value.shape else None
            )
    edit, count = Editor(graph, "/last"), ir.val("num_logits_to_keep", ir.DataType.INT64, ())
    graph.inputs.append(count)
    start = edit("Reshape", edit("Sub", 0, count), [1])  # A count of 0 means all, as a start of 0 does.
    kept = edit("Slice", hidden, start, [np.iinfo(np.int32).max], [1])
    for node, index in uses:
        node.replace_input_with(index, kept)


def with_known_state_names(graph: ir.Graph) -> None:
    """Transformers.js finds a recurrent layer's state by its name."""
    for value in (*graph.inputs, *graph.outputs):
        if found := re.fullmatch(r"(past|present)(?:_key_values)?\.(\d+)\.(conv|recurrent)_state", str(value.name)):
            value.name = f"{found[1]}_{found[3]}.{found[2]}"
