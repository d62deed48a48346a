"""Keep one converted tensor in memory at a time while the builder saves (onnxruntime-genai 0.15.2).

Its lazy initializers keep their converted copy once written, so an fp32 export of a bf16 model
ends up holding three times the checkpoint.
"""

from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor, to_torch_dtype

_SLAB_ROWS = 256


def _converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Transposing is quick only within one type, and in slabs it needs no second copy of a whole head."""
    if tensor.is_contiguous():
        return tensor.to(dtype)
    result = torch.empty(tensor.shape, dtype=dtype)
    for start in range(0, len(tensor), _SLAB_ROWS):
        result[start : start + _SLAB_ROWS] = tensor[start : start + _SLAB_ROWS].contiguous()
    return result


def make_initializer(self: Any, tensor: Any, /, name: str, to: ir.DataType | None = None) -> None:
    if to is None:
        constant = TorchTensor(tensor, name=name) if isinstance(tensor, torch.Tensor) else ir.tensor(tensor, name=name)
    else:

        def convert() -> TorchTensor:
            return TorchTensor(_converted(tensor.detach(), to_torch_dtype(to)), name=name)

        constant = ir.LazyTensor(convert, dtype=to, shape=ir.Shape(tensor.shape), name=name)
    value = self.make_value(name, constant.dtype, constant.shape)
    value.const_value = constant
    self.model.graph.register_initializer(value)
