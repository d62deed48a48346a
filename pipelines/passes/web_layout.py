"""A folder that opens both in Transformers.js and in onnxruntime-genai: a graph for each, over the same weights."""

import shutil
from pathlib import Path
from typing import Any

import onnx_ir as ir
from olive.passes import Pass
from olive.passes.pass_config import PassConfigParam
from onnx_ir.passes.common import RemoveUnusedNodesPass

from pipelines.models import layout, web
from pipelines.passes import handlers
from pipelines.passes.web import configs, graphs, whisper
from pipelines.passes.web.chunks import CHUNK_BYTES, Chunks
from pipelines.runtime.package import Package

# Transformers.js's name for a precision -> how its files' names end.
_SUFFIXES = {"fp32": "", "fp16": "_fp16", "q8": "_quantized", "q4": "_q4", "q4f16": "_q4f16"}


def _opened(folder: Path) -> Package:
    package = Package.open(folder)
    for model in package.models.values():
        for node in model.graph:
            # It lets a runtime round activations to 8 bits. Some do and some don't, so one score wouldn't hold for all.
            node.attributes.pop("accuracy_level", None)
    return package


def _dtype(decoder: ir.Graph) -> str:
    is_half = decoder.outputs[0].dtype == ir.DataType.FLOAT16
    bits = {node.attributes.get_int("bits", 4) for node in decoder if node.op_type == "MatMulNBits"}
    bits |= {
        4 if node.op_type == "BitShift" else 8
        for node in decoder
        if node.op_type in {"BitShift", "MatMulIntegerToFloat"}
    }
    if 4 in bits:
        return "q4f16" if is_half else "q4"
    if bits:
        return "q8"
    return "fp16" if is_half else "fp32"


def _for_browsers(package: Package) -> dict[str, ir.Model]:
    """By the names that Transformers.js gives their files."""
    decoder, encoder = package.models["decoder"], package.models.get("encoder")
    if package.models.keys() - {"decoder", "encoder"}:
        raise ValueError("Transformers.js can't feed a model with a separate embedding graph; leave this pass out.")
    graphs.with_plain_lookups(decoder.graph)
    graphs.with_last_logits(decoder.graph)
    graphs.with_known_state_names(decoder.graph)
    if not encoder:
        return {"model": decoder}
    whisper.rewire(encoder.graph, decoder.graph)
    return {"encoder_model": encoder, "decoder_model_merged": decoder}


class PressWebLayout(Pass):  # type: ignore[misc]
    """Lays a build out for `pipeline(task, repo)`. Built for WebGPU, it asks Transformers.js for that device."""

    _accepts_composite_model = True

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        size = "The size of a file of weights, unless one tensor is larger or there would be over 100."
        return {"chunk_bytes": PassConfigParam(type_=int, default_value=CHUNK_BYTES, description=size)}

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        start, output = handlers.folder_of(model), Path(output_model_path)
        (output / web.GRAPHS).mkdir(parents=True)
        native = _opened(start)
        dtype, files = _dtype(native.models["decoder"].graph), dict[str, Chunks]()
        for stem, graph in _for_browsers(_opened(start)).items():
            name = f"{stem}{_SUFFIXES[dtype]}.onnx"
            RemoveUnusedNodesPass()(graph)
            graph.graph.sort()
            files[name] = last = Chunks(output, name, layout.weight_bytes(start), config.chunk_bytes)
            last.take(graph, beside=True, others={})
            ir.save(graph, output / web.GRAPHS / name)

        stored = {digest: place for chunks in files.values() for digest, place in chunks.places.items()}
        for part, graph in native.models.items():
            last.take(graph, beside=False, others=stored)
            name = native.config["model"][part]["filename"] = f"{part}.onnx" if len(native.models) > 1 else "model.onnx"
            ir.save(graph, output / name)
        for path in start.iterdir():
            if path.is_file() and not layout.is_weights(path):
                shutil.copyfile(path, output / path.name)
        layout.write_config(output, native.config)

        settings = {"dtype": dtype, "use_external_data_format": {name: chunks.count for name, chunks in files.items()}}
        is_for_gpu = layout.backend_of(native.config) == "webgpu"
        configs.write(output, settings | ({"device": "webgpu"} if is_for_gpu else {}))
        return handlers.handler(output)
