"""One forward pass of an export on the CPU, a segment of the graph at a time.

A float export can be larger than the memory of a machine that is able to quantize it and run the result.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from pipelines.models import layout
from pipelines.runtime import providers
from pipelines.runtime.decoder import Logits
from pipelines.runtime.feeds import Feeds, empty_inputs, token_feeds
from pipelines.runtime.package import Package

SEGMENT_BYTES = 1 << 30


def exact_logits(folder: Path, tokens: Sequence[int], segment_bytes: int = SEGMENT_BYTES) -> Logits:
    """Logits at every position, without the rounding of activations that the fast kernels add."""
    package = Package.open(folder)
    files = layout.graph_files(package.config)
    values = token_feeds(tokens, 0)
    for part in ("embedding", "decoder"):
        if model := package.models.get(part):
            values |= empty_inputs(model, package.config["model"]["decoder"]["head_size"])
            values |= _run(model, (folder / files[part]).parent, dict(values), segment_bytes)
    logits: Logits = values["logits"][0].astype(np.float32)
    return logits


def _reads(node: ir.Node) -> set[ir.Value]:
    """A node's inputs, and what its branches take from the graph around them."""
    values = set(node.inputs)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            values.update(value for inner in attribute.as_graph().all_nodes() for value in inner.inputs)
    return {value for value in values if value is not None and value.name and value.graph is node.graph}


def _run(model: ir.Model, folder: Path, values: Feeds, segment_bytes: int) -> Feeds:
    model.graph.sort()
    segments: list[list[ir.Node]] = [[]]
    size = 0
    for node in model.graph:
        node.attributes.pop("accuracy_level", None)
        added = sum(value.const_value.nbytes for value in _reads(node) if value.const_value is not None)
        if size + added > segment_bytes and size:
            segments.append([])
            size = 0
        segments[-1].append(node)
        size += added

    results = {str(value.name) for value in model.graph.outputs if not str(value.name).startswith("present")}
    reads = [{value for node in nodes for value in _reads(node)} for nodes in segments]
    for index, nodes in enumerate(segments):
        needed_later = results | {str(value.name) for later in reads[index + 1 :] for value in later}
        made = {str(value.name) for node in nodes for value in node.outputs}
        feeds = {
            str(v.name): values[str(v.name)] for v in reads[index] if not v.is_initializer() and v.name not in made
        }
        outputs = sorted(made & needed_later)
        constants = [value for value in reads[index] if value.is_initializer()]
        graph = _serialize(model, nodes, constants, feeds, outputs)
        # Packing would copy each matrix for the sake of a single use.
        session = providers.session(graph, folder, providers.cpu(), disable_prepacking="1")
        values |= dict(zip(outputs, session.run(outputs, feeds) if outputs else [], strict=True))
        values = {name: array for name, array in values.items() if name in needed_later}
        del session
    return {name: values[name] for name in results}


def _serialize(model: ir.Model, nodes: list[ir.Node], constants: list[Any], feeds: Feeds, outputs: list[str]) -> bytes:
    helper = onnx.helper
    graph = helper.make_graph(
        [ir.to_proto(node) for node in nodes],
        "segment",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [ir.to_proto(value.const_value) for value in constants],
        # Without the exporter's shapes, onnxruntime infers a wrong one for Attention and refuses the graph.
        value_info=[ir.to_proto(value) for node in nodes for value in node.outputs if value.name and value.shape],
    )
    opsets = [helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString())
