"""Whisper's graphs as Transformers.js calls them.

For onnxruntime-genai the encoder also makes the keys and values of every layer's cross attention. Transformers.js
hands the decoder the encoder's hidden states instead, and expects them back from its first step.
"""

import numpy as np
import onnx_ir as ir

from pipelines.quant.editing import Editor

_KINDS = ("key", "value")


def rewire(encoder: ir.Graph, decoder: ir.Graph) -> None:
    hidden, *crosses = encoder.outputs
    states = ir.val("encoder_hidden_states", hidden.dtype, hidden.shape)
    is_cached = ir.val("use_cache_branch", ir.DataType.BOOL, [1])
    made, inputs = {value.name: value for value in crosses}, {value.name: value for value in decoder.inputs}
    outputs = {value.name: value for value in decoder.outputs}
    for layer in range(len(crosses) // 2):
        cached = [inputs[f"past_{kind}_cross_{layer}"] for kind in _KINDS]
        fresh = [made[f"present_{kind}_cross_{layer}"] for kind in _KINDS]
        presents = _cross_attention(decoder, cached, fresh, {hidden: states}, is_cached)
        for kind, past, present in zip(_KINDS, cached, presents, strict=True):
            own = inputs[f"past_{kind}_self_{layer}"]
            own.name, past.name = (f"past_key_values.{layer}.{side}.{kind}" for side in ("decoder", "encoder"))
            outputs[f"present_{kind}_self_{layer}"].name = f"present.{layer}.decoder.{kind}"
            present.name, present.type = f"present.{layer}.encoder.{kind}", past.type
            assert past.shape is not None
            past.shape = ir.Shape([past.shape[0], past.shape[1], "encoder_length", past.shape[3]])  # Empty at first.
            decoder.outputs.append(present)
    decoder.inputs.extend([states, is_cached])
    _take(decoder, inputs["input_ids"], ir.DataType.INT64)
    del encoder.outputs[1:]
    _with_biases(encoder)
    encoder.inputs[0].name, hidden.name = "input_features", "last_hidden_state"
    if hidden.dtype != ir.DataType.FLOAT:
        _take(encoder, encoder.inputs[0], ir.DataType.FLOAT)


def _with_biases(encoder: ir.Graph) -> None:
    """The exporter leaves out a bias that is all zeros, and onnxruntime-web 1.31's Attention can't do without one."""
    for node in encoder:
        if node.op_type == "Attention" and not any(node.inputs[2:3]):
            weights = node.inputs[1]
            assert weights is not None
            assert weights.const_value is not None
            zeros = np.zeros(weights.const_value.shape.numpy()[1], weights.const_value.dtype.numpy())
            node.resize_inputs(max(3, len(node.inputs)))
            node.replace_input_with(2, Editor(encoder, "").constant(zeros, f"{weights.name}.bias"))


def _take(graph: ir.Graph, value: ir.Value, given: ir.DataType) -> None:
    """Make an input accept the type that Transformers.js gives."""
    uses = list(value.uses())
    cast = Editor(graph, "/input")("Cast", value, to=value.dtype)
    value.type = ir.TensorType(given)
    for node, index in uses:
        node.replace_input_with(index, cast)


def _copied(value: ir.Value, copies: dict[ir.Value, ir.Value], branch: ir.Graph, decoder: ir.Graph) -> ir.Value:
    """What computes one of the encoder's values, again in a branch of the decoder."""
    if value in copies:
        return copies[value]
    name, node = f"{branch.name}/{value.name}", value.producer()
    if node is None:
        copies[value] = ir.val(name, value.dtype, value.shape, const_value=value.const_value)
        decoder.register_initializer(copies[value])
        return copies[value]
    inputs = [each and _copied(each, copies, branch, decoder) for each in node.inputs]
    copy = ir.Node(
        node.domain, node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs), name=name
    )
    for old, new in zip(node.outputs, copy.outputs, strict=True):
        new.name, copies[old] = f"{branch.name}/{old.name}", new
    branch.append(copy)
    return copies[value]


def _cross_attention(
    decoder: ir.Graph,
    cached: list[ir.Value],
    fresh: list[ir.Value],
    states: dict[ir.Value, ir.Value],
    is_cached: ir.Value,
) -> list[ir.Value]:
    """The attention goes into the branches too: keys and values that came out of one would be copied at every step."""
    (attention,) = cached[0].consumers()
    later, first = (ir.Graph([], [], nodes=[], name=f"{attention.name}/{step}") for step in ("later", "first"))
    made = [_copied(value, states, first, decoder) for value in fresh]
    # Transformers.js keeps the first step's keys and values, and reads no later ones.
    assert cached[0].dtype is not None
    nothing, edit = ir.tensor(np.zeros((1, 1, 1, 1), cached[0].dtype.numpy())), Editor(later, str(later.name))
    unread = [edit("Constant", value=nothing) for _ in _KINDS]
    for branch, used, returned in ((later, cached, unread), (first, made, made)):
        inputs = [attention.inputs[0], *used]
        node = ir.Node(attention.domain, attention.op_type, inputs, attention.attributes.values(), name=branch.name)
        node.outputs[0].name = f"{branch.name}/output"
        branch.append(node)
        branch.outputs.extend([node.outputs[0], *returned])
        for value in branch.outputs:
            value.type = cached[0].type
    edit = Editor(decoder, f"{attention.name}/choice")
    attended, *presents = edit.many(3, "If", is_cached, then_branch=later, else_branch=first)
    edit.replace(attention, attended)
    return presents
