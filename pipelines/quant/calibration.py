"""The source model as a witness to the exported graph: which Linear is which matrix, and what flows through it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pipelines.quant.blocks import as_tensor
from pipelines.quant.matrices import Matrix
from pipelines.quant.rotation import Basis


@dataclass(frozen=True)
class Piece:
    """Rows of a Linear that are rows of a matrix. Exporters pack some Linears together and split others."""

    module: nn.Linear
    module_rows: slice
    matrix_rows: slice


@dataclass(frozen=True)
class Twin:
    """A matrix as the source model holds it."""

    pieces: list[Piece]
    basis: Basis = field(default_factory=Basis)

    @property
    def module(self) -> nn.Linear:
        """One that sees the matrix's inputs."""
        return self.pieces[0].module

    def weights(self) -> Tensor:
        rows = [piece.module.weight[piece.module_rows] for piece in self.pieces]
        return self.basis.weights(torch.cat(rows) if len(rows) > 1 else rows[0])


Matched = dict[Matrix, Twin]


def decoder_layers(model: Any) -> list[nn.Module]:
    """Most families call them `layers`, and older ones `h` or `blocks`."""
    return list(next(part for part in model.get_decoder().children() if isinstance(part, nn.ModuleList)))


def use_linears(model: Any) -> None:
    """GPT-2's `Conv1D` is a Linear whose weight is transposed, and only Linears are calibrated."""
    for name, module in list(model.named_modules()):
        if isinstance(module, Conv1D):
            linear = nn.Linear(module.nx, module.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(module.weight.T, requires_grad=False), module.bias
            model.set_submodule(name, linear)


def match(model: Any, matrices: list[Matrix], bases: dict[Matrix, Basis]) -> Matched:
    """Pair matrices with the decoder's Linears by their numbers, since each exporter has its own names."""

    def signatures(weights: Tensor, dtype: torch.dtype) -> list[bytes]:
        return [row.tobytes() for row in weights[:, :24].to(dtype).float().cpu().numpy()]

    modules = [module for layer in decoder_layers(model) for module in layer.modules()]
    linears = [module for module in (*modules, model.get_output_embeddings()) if isinstance(module, nn.Linear)]
    rows: dict[bytes, tuple[nn.Linear, int]] = {}
    matched = {}
    for matrix in matrices:
        if not matrix.products or matrix.part not in {"decoder", "embedding"}:
            continue
        weights = as_tensor(matrix.load())
        if not rows:
            for module in reversed(linears):
                found = list(enumerate(signatures(module.weight, weights.dtype)))
                rows.update({signature: (module, row) for row, signature in reversed(found)})
        pieces, start = [], 0
        while start < len(weights) and (place := rows.get(signatures(weights[start : start + 1], weights.dtype)[0])):
            module, row = place
            count = min(module.out_features - row, len(weights) - start)
            piece = Piece(module, slice(row, row + count), slice(start, start + count))
            sample = slice(None, None, max(1, count // 32))
            if not torch.equal(
                module.weight[piece.module_rows][sample].to(weights), weights[piece.matrix_rows][sample]
            ):
                break
            pieces.append(piece)
            start += count
        if start == len(weights):
            matched[matrix] = Twin(pieces, bases.get(matrix, Basis()))
    return matched


@dataclass
class Stream:
    """One batch of calibration text on its way through the layers."""

    hidden: Tensor
    arguments: list[tuple[tuple[Any, ...], dict[str, Any]]]  # Per layer: masks, RoPE tables and the like.

    @classmethod
    def start(cls, model: Any, tokens: Tensor) -> "Stream":
        stream = cls(torch.empty(0), [])

        def record(hidden: Tensor, *arguments: Any, **options: Any) -> Tensor:
            stream.hidden = hidden
            stream.arguments.append((arguments, options))
            return hidden

        with _layers_replaced(model, record):
            model.get_decoder()(input_ids=tokens, use_cache=False)
        return stream

    def through(self, layer: nn.Module, index: int, hidden: Tensor) -> Tensor:
        arguments, options = self.arguments[index]
        output: Tensor = layer(hidden, *arguments, **options)
        return output


def logits_of(model: Any, hidden: Tensor) -> Tensor:
    """What the model makes of its last layer's output. Families differ in their final norm, scale and cap."""
    tokens = torch.zeros(hidden.shape[:2], dtype=torch.long, device=hidden.device)
    with _layers_replaced(model, lambda *arguments, **options: hidden):
        logits: Tensor = model(input_ids=tokens, use_cache=False).logits
    return logits


@contextmanager
def _layers_replaced(model: Any, forward: Callable[..., Tensor]) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in decoder_layers(model):
            stack.enter_context(patch.object(layer, "forward", forward))
        yield


@contextmanager
def watching(modules: list[nn.Linear], watch: Callable[[nn.Linear, Tensor, Tensor], None]) -> Iterator[None]:
    """Call `watch(module, inputs, outputs)` whenever one of `modules` runs."""
    with ExitStack() as stack:
        for module in dict.fromkeys(modules):
            stack.enter_context(module.register_forward_hook(lambda m, inputs, outputs: watch(m, inputs[0], outputs)))
        yield


def within(layer: nn.Module, matched: Matched) -> Matched:
    members = set(layer.modules())
    return {matrix: twin for matrix, twin in matched.items() if twin.module in members}
