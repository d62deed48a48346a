"""Taking the values' rows out of a fused QKV matrix, since they need more bits than the queries' and the keys'."""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from pipelines.quant.editing import Editor
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import Package

_FUSED = "qkv_proj"


def is_fused(matrix: Matrix) -> bool:
    return matrix.part == "decoder" and matrix.name.endswith(_FUSED)


def values_apart(package: Package, found: list[Matrix], wanted: Callable[[Matrix], bool]) -> list[Matrix]:
    """Each part gets a MatMul that still names the whole constant, so both parts must then be quantized."""
    decoder, result = package.config["model"]["decoder"], []
    values = decoder.get("num_key_value_heads", 0) * decoder.get("head_size", 0)
    for matrix in found:
        if is_fused(matrix) and len(matrix.products) == 1 and 0 < 3 * values <= matrix.shape[0] and wanted(matrix):
            result += _split(matrix, matrix.shape[0] - values)
        else:
            result.append(matrix)
    return result


def _split(matrix: Matrix, cut: int) -> list[Matrix]:
    [old], stem = matrix.products, matrix.name.removesuffix(_FUSED)
    assert old.graph is not None
    edit, parts = Editor(old.graph, f"/{matrix.name}"), []
    for name, rows in (("qk_proj", slice(0, cut)), ("v_proj", slice(cut, matrix.shape[0]))):
        product = edit("MatMul", *old.inputs).producer()
        assert isinstance(product, ir.Node)
        parts.append(replace(matrix, products=[product], rows=rows, own_name=stem + name))
    edit.replace(old, edit("Concat", *(part.products[0].outputs[0] for part in parts), axis=-1))
    return parts
