"""An artifact as a `Decoder`: its own weights and kernels, with work left out where nothing is scored."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from pipelines import machine
from pipelines.models import layout
from pipelines.runtime import providers, widen
from pipelines.runtime.decoder import Decoder, Logits
from pipelines.runtime.feeds import empty_inputs, is_recurrent, present_name, token_feeds
from pipelines.runtime.package import Package

_KEEP = "scored_positions"
_PRODUCTS = {"MatMul", "MatMulNBits", "MatMulBnb4"}
_PER_POSITION = _PRODUCTS | {"Add", "Mul", "Div", "Cast", "Tanh", "Sigmoid", "Gelu", "RMSNormalization"}
_PER_POSITION |= {"SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"}
_MAX_LANES = 4


def _score_only_where_asked(graph: ir.Graph) -> None:
    """After the last attention, positions no longer meet: pick the scored ones before the last MLP and the head."""
    varying = set(graph.inputs)
    for node in graph:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
    logits = next(value for value in graph.outputs if value.name == "logits")
    tail: set[ir.Node] = set()
    for node in reversed(graph):
        users = [user for output in node.outputs for user in output.consumers()]
        ends_there = logits in node.outputs or (users and tail.issuperset(users))
        shapes = [value.shape for value in node.inputs if value in varying and value is not None]
        in_sequence = all(shape is None or len(shape) == 3 for shape in shapes)
        if shapes and ends_there and in_sequence and node.op_type in _PER_POSITION:
            tail.add(node)
    keep = ir.Value(name=_KEEP, type=ir.TensorType(ir.DataType.INT64), shape=ir.Shape(["scored"]))
    graph.inputs.append(keep)
    for node in [node for node in graph if node in tail]:
        for index, value in enumerate(node.inputs):
            if value is not None and value in varying and value.producer() not in tail:
                pick = ir.node("Gather", [value, keep], {"axis": 1}, name=f"{node.name}/scored_{index}")
                pick.outputs[0].name = pick.name
                graph.insert_before(node, pick)
                node.replace_input_with(index, pick.outputs[0])
        for output in node.outputs:
            output.shape = None


class OnnxDecoder(Decoder):
    def __init__(self, folder: Path, provider: providers.Provider, *, parallel: bool = False) -> None:
        """`parallel` splits the cores into lanes, which wait for each other less than threads of one run do."""
        super().__init__(folder)
        package = Package.open(folder)
        config, files = package.config, layout.graph_files(package.config)
        self.context_length = config["model"]["context_length"]
        self.stamp = provider.stamp()
        self._lanes = min(machine.cores(), _MAX_LANES) if parallel and provider.name == "cpu" else 1
        self._device = "cuda" if provider.name == "cuda" else "cpu"
        self._in_place = config["search"].get("past_present_share_buffer") and provider.name != "webgpu"
        _score_only_where_asked(package.models["decoder"].graph)

        def open_part(part: str) -> Any:
            widen.at_the_edges(package.models[part].graph, but=("past", "present") if self._in_place else ())
            graph = ir.to_proto(package.models[part]).SerializeToString()
            # The callers' threads work too, so the pool has one fewer for each further lane.
            threads = machine.cores() - self._lanes + 1
            return providers.session(graph, (folder / files[part]).parent, provider, threads=threads)

        head_size = config["model"]["decoder"]["head_size"]
        self._session = open_part("decoder")
        self._inputs = {value.name for value in self._session.get_inputs()}
        self._embedding = open_part("embedding") if "embedding" in files else None
        self._no_media = empty_inputs(package.models["embedding"], head_size) if self._embedding else {}
        empty = empty_inputs(package.models["decoder"], head_size)
        self._empty = {name: array for name, array in empty.items() if not is_recurrent(name)}
        self._past: dict[str, Any] = dict(self._empty)
        self._capacity = 0
        self._zero_state = {name: _on_host(array) for name, array in empty.items() if is_recurrent(name)}
        self._state = self._zero_state  # Each pass makes new values, and never writes to these.
        self.recurrent = bool(self._state)

    def lanes(self) -> list[Decoder]:
        others = [copy.copy(self) for _ in range(self._lanes - 1)]
        for lane in others:
            lane._cached, lane._past, lane._capacity = (), dict(self._empty), 0
        return [self, *others]

    def _snapshot(self) -> Any:
        return self._state

    def _restore(self, snapshot: Any) -> None:
        self._state = snapshot or self._zero_state

    def _forward(self, tokens: Sequence[int], past: int, keep: int) -> Logits:
        feeds = token_feeds(tokens, past) | {_KEEP: np.arange(len(tokens) - keep, len(tokens))}
        if self._embedding:
            names = [output.name for output in self._embedding.get_outputs()]
            embedded = self._embedding.run(names, self._no_media | {"input_ids": feeds["input_ids"]})
            feeds |= dict(zip(names, embedded, strict=True))
        feeds = {name: array for name, array in feeds.items() if name in self._inputs}
        if not self._in_place:
            feeds |= {name: np.ascontiguousarray(array[:, :, :past]) for name, array in self._past.items()}
        scored: Logits = self._run(feeds)[0, -keep:].astype(np.float32, copy=False)
        return scored

    def _run(self, feeds: dict[str, Any]) -> Any:
        binding = self._session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for name, value in self._state.items():
            binding.bind_ortvalue_input(name, value)
            binding.bind_output(present_name(name), self._device)
        for name, buffer in self._past.items():
            if self._in_place:
                binding.bind_ortvalue_input(name, buffer)
                binding.bind_ortvalue_output(present_name(name), buffer)
            else:
                binding.bind_output(present_name(name))
        self._session.run_with_iobinding(binding)
        logits, *present = binding.get_outputs()
        self._state = dict(zip(self._state, present, strict=False))
        if not self._in_place:
            self._past = dict(zip(self._past, (value.numpy() for value in present[len(self._state) :]), strict=True))
        return logits.numpy()

    def logits(self, tokens: Sequence[int], keep: int) -> Logits:
        if self._in_place and len(tokens) > self._capacity:
            self._capacity, self._cached = min(len(tokens) + 256, max(self.context_length, len(tokens))), ()
            self._past = {name: self._buffer(empty) for name, empty in self._empty.items()}
        return super().logits(tokens, keep)

    def _buffer(self, empty: Any) -> Any:
        shape = (*empty.shape[:2], self._capacity, empty.shape[3])
        if empty.dtype.name == "bfloat16":  # NumPy has no such type to copy from.
            return ort.OrtValue.ortvalue_from_shape_and_type(shape, int(ir.DataType.BFLOAT16), self._device)
        return ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, empty.dtype), self._device)


def _on_host(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), int(ir.DataType.BFLOAT16))
    return ort.OrtValue.ortvalue_from_numpy(array)
