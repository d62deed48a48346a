"""Float32 in place of bf16, for which the CPU provider has no kernels and NumPy no type."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from pipelines.runtime.package import Package, WeightFile, read
from pipelines.runtime.providers import Provider

_NARROW, _WIDE = ir.DataType.BFLOAT16, ir.DataType.FLOAT


def runnable(folder: Path, provider: Provider, scratch: Path) -> Path:
    """`folder`, or its float32 copy under `scratch` if `provider` can't run it."""
    if provider.name != "cpu":
        return folder
    package = Package.open(folder)
    if not any(value.dtype == _NARROW for value in package.constants()):
        return folder
    weights = WeightFile(scratch / "float32")
    for value in package.constants():
        if value.dtype == _NARROW:
            value.const_value = weights.store(ir.tensor(read(value).astype(np.float32), name=value.name))
            value.dtype = _WIDE
    for model in package.models.values():
        for graph in model.graphs():
            for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
                if value.dtype == _NARROW:
                    value.dtype = _WIDE
            for node in graph:
                _widen_attributes(node)
    package.save(weights)
    return weights.folder


def at_the_edges(graph: ir.Graph, *, but: tuple[str, ...] = ()) -> None:
    """Make a graph take and give float32, except for the values whose names start with one of `but`."""
    for value in graph.inputs:
        if value.dtype == _NARROW and not str(value.name).startswith(but):
            users, cast = list(value.uses()), ir.node("Cast", [value], {"to": _NARROW}, name=f"{value.name}/narrow")
            cast.outputs[0].name, value.dtype = cast.name, _WIDE
            graph.insert_before(graph[0], cast)
            for user, index in users:
                user.replace_input_with(index, cast.outputs[0])
    for index, value in enumerate(graph.outputs):
        if value.dtype == _NARROW and not (name := str(value.name)).startswith(but):
            value.name, cast = f"{name}/narrow", ir.node("Cast", [value], {"to": _WIDE}, name=f"{name}/wide")
            cast.outputs[0].name, cast.outputs[0].dtype = name, _WIDE
            graph.append(cast)
            graph.outputs[index] = cast.outputs[0]


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name == "to" and attribute.value == _NARROW:
            node.attributes[name] = ir.AttrInt64(name, _WIDE)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _NARROW:
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(np.float32)))
