"""Shortening a model's context, which sizes its cache and its RoPE tables."""

import re
from pathlib import Path
from typing import Any

import onnx_ir as ir
from olive.passes import Pass
from olive.passes.pass_config import PassConfigParam

from pipelines.passes import handlers
from pipelines.runtime.package import Package, WeightFile

_TABLE = re.compile(r"(cos|sin)_cache")


def apply(package: Package, length: int) -> None:
    whole = package.config["model"]["context_length"]
    if not 0 < length <= whole:
        raise ValueError(f"This model's context is {whole:,} tokens; ask for no more than that.")
    package.config["model"]["context_length"] = package.config["search"]["max_length"] = length

    def shortened(value: ir.Value, tensor: ir.TensorProtocol | None) -> ir.TensorProtocol | None:
        """A table with other rows than one for each position is indexed in some other way, and stays whole."""
        if tensor is None or not _TABLE.search(str(value.name)) or tensor.shape.numpy()[:1] != (whole,):
            return tensor
        short = ir.tensor(tensor.numpy()[:length].copy(), name=tensor.name)
        value.shape = ir.Shape(short.shape.numpy())
        return short

    for value in package.constants():
        value.const_value = shortened(value, value.const_value)
    for node in package.models["decoder"].graph.all_nodes():  # LongRoPE's are in the branches of an If.
        if node.op_type == "Constant" and (table := shortened(node.outputs[0], node.attributes.get_tensor("value"))):
            node.attributes["value"] = ir.AttrTensor("value", table)


class PressContext(Pass):  # type: ignore[misc]
    """Sets `max_length`, and drops the RoPE tables' rows beyond it."""

    _accepts_composite_model = True

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        return {"context": PassConfigParam(type_=int, required=True, description="Tokens, prompt and reply together.")}

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        package, weights = Package.open(handlers.folder_of(model)), WeightFile(Path(output_model_path))
        apply(package, config.context)
        package.save(weights)
        return handlers.handler(weights.folder)
