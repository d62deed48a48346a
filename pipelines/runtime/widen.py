"""A temporary float32 copy of a bf16 artifact, because the CPU provider has no bf16 kernels."""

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


def _widen_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if name == "to" and attribute.value == _NARROW:
            node.attributes[name] = ir.AttrInt64(name, _WIDE)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == _NARROW:
            node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(np.float32)))
