"""Finding a graph's residual stream and rotating it, which leaves the float model's logits as they were."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from torch import Tensor

from pipelines.quant.blocks import as_tensor
from pipelines.quant.editing import Editor
from pipelines.quant.matrices import Matrix
from pipelines.quant.rotation import Basis, Rotation
from pipelines.runtime.package import read

# RMS norms, which a rotation passes through -> how many of their inputs are the stream. The weights come next.
_NORMS = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}


class _OtherUseError(Exception):
    """Something other than a matrix reads or writes the stream: a bias, a router, or a norm of a layer's output."""


@dataclass
class _Stream:
    owners: dict[ir.Node, Matrix]
    writers: set[Matrix] = field(default_factory=set)
    readers: dict[ir.Node, list[Matrix]] = field(default_factory=dict)  # By the norm that they read it through.

    def trace(self, lookup: ir.Node) -> None:
        waiting, seen = [lookup.outputs[0]], set()
        while waiting:
            if (value := waiting.pop()) in seen:
                continue
            seen.add(value)
            producer = value.producer()
            if not producer or value.is_graph_output() or (producer.op_type in _NORMS and value.index() == 0):
                raise _OtherUseError
            if producer.op_type == "MatMul":
                self.writers.add(self._matrix(producer))
            elif producer is not lookup:
                waiting += self._joined_by(producer)
            for user in value.consumers():
                waiting += self._joined_by(user)

    def _joined_by(self, node: ir.Node) -> list[ir.Value]:
        inputs = [value for value in node.inputs if value is not None]
        if count := _NORMS.get(node.op_type):
            if len(inputs) != count + 1 or not inputs[-1].is_initializer():
                raise _OtherUseError
            self.readers[node] = self._reading(node.outputs[0])
            return [*inputs[:count], *node.outputs[3:]]
        if node.op_type == "Mul" and (varying := [value for value in inputs if not _is_scalar(value)]) != inputs:
            return [*varying, *node.outputs]
        if node.op_type in {"Add", "Cast"}:
            return [*inputs, *node.outputs]
        raise _OtherUseError

    def _reading(self, value: ir.Value) -> list[Matrix]:
        if value.is_graph_output():
            raise _OtherUseError
        found = []
        for user in value.consumers():
            found += self._reading(user.outputs[0]) if user.op_type == "Cast" else [self._matrix(user)]
        return found

    def _matrix(self, node: ir.Node) -> Matrix:
        if node not in self.owners:
            raise _OtherUseError
        return self.owners[node]


def _is_scalar(value: ir.Value) -> bool:
    tensor = ir.convenience.get_const_tensor(value)
    return tensor is not None and tensor.size == 1


def rotate(table: Matrix, found: list[Matrix]) -> dict[Matrix, Basis]:
    """Edits the graph to expect each matrix in its new basis. It does nothing to a family that can't be rotated."""
    stream = _Stream({matrix.products[0]: matrix for matrix in found if len(matrix.products) == 1})
    rotation = Rotation.of(table.shape[1])
    if not rotation or len(table.lookups) > 1:
        return {}
    try:
        stream.trace(table.lookups[0])
    except _OtherUseError:
        return {}
    readers = [matrix for group in stream.readers.values() for matrix in group]
    if stream.writers.intersection(readers) or (table.products and table not in readers):
        return {}

    graph = table.lookups[0].graph
    assert graph is not None
    edit = Editor(graph, "/rotation")
    bases = {table: Basis(reads=rotation)} | dict.fromkeys(stream.writers, Basis(writes=rotation))
    for norm, group in stream.readers.items():
        gains = _take_gains(norm, edit)
        bases |= {matrix: Basis(reads=rotation, gains=gains) for matrix in group if matrix is not table}
        if table in group:
            _scale_before_tied_head(table, rotation, gains, edit)
    return bases


def _take_gains(norm: ir.Node, edit: Editor) -> Tensor:
    place = _NORMS[norm.op_type]
    value = norm.inputs[place]
    assert value is not None
    gains = read(value)
    norm.replace_input_with(place, edit.constant(np.ones_like(gains), f"rotation.ones.{gains.dtype}"))
    if value.graph is not None and not value.uses():
        del value.graph.initializers[str(value.name)]
    return as_tensor(gains).float()


def _scale_before_tied_head(table: Matrix, rotation: Rotation, gains: Tensor, edit: Editor) -> None:
    """A table that is also looked up can't take in the last norm's weights, so: turn back, scale, and turn again.

    The constants stand on the left of their MatMuls, where nothing takes them for a layer's weights.
    """

    def constant(name: str, tensor: Tensor) -> ir.Value:
        return edit.constant(tensor.numpy().astype(table.dtype.numpy()), f"rotation.{name}")

    def times(name: str, factor: Tensor, grids: ir.Value) -> ir.Value:
        return edit("MatMul", constant(name, factor), grids)

    def flipped(grids: ir.Value) -> ir.Value:
        return edit("Transpose", grids, perm=[0, 1, 3, 2])

    head, outer, inner = table.products[0], rotation.outer, rotation.inner
    grids = edit("Reshape", head.inputs[0], [0, 0, len(outer), len(inner)])
    grids = times("inner_back", inner, flipped(times("outer_back", outer, grids)))
    grids = edit("Mul", grids, constant("gains", gains.reshape(len(outer), -1).T))
    grids = times("outer", outer.T, flipped(times("inner", inner.T, grids)))
    head.replace_input_with(0, edit("Reshape", grids, [0, 0, len(gains)]))
