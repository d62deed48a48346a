"""How much drift each matrix's rounding would cause, from one model and no weight gradients.

To second order, KL = ½ Σₜ (gₜ · Δyₜ)², where Δy is the change in a matrix's output and g is the
gradient there of the log-likelihood of tokens drawn from the model itself. That is approximated by
a factor per row and a factor per input. The backward pass recomputes one layer at a time,
unless the model is so small that every layer's activations can be kept.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pipelines.quant import KEPT_ACTIVATION_BYTES
from pipelines.quant.calibration import Piece, Stream, decoder_layers, logits_of, watching, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.matrices import Matrix

_HEAD_TOKENS = 256  # Bounds the logits held at once.
Backward = Callable[[Tensor | None], Tensor]


@dataclass
class Sensitivity:
    rows: Tensor  # Σₜ g²
    inputs: Tensor  # Σₜ ‖g‖² x²
    tokens: int = 0

    def add(self, inputs: Tensor, gradients: Tensor) -> None:
        squares = gradients.flatten(0, -2).square()
        self.rows += squares.sum(0)
        self.inputs += squares.sum(1) @ inputs.flatten(0, -2).square()
        self.tokens += len(squares)


def measure(
    model: Any,
    matched: dict[Matrix, list[Piece]],
    batches: Callable[[], list[Tensor]],
    device: torch.device,
    seed: int,
    memo: CalibrationCache,
    report: Callable[[float], None],
) -> dict[Matrix, Sensitivity]:
    key = [(matrix.name, matrix.shape) for matrix in matched]
    if known := memo.get(key, device=device):
        triples = zip(matched, known[0::3], known[1::3], known[2::3], strict=True)
        return {matrix: Sensitivity(rows, inputs, int(tokens)) for matrix, rows, inputs, tokens in triples}
    found = _backpropagate(model, matched, batches(), seed, report)
    memo.put(
        key,
        tensors=[part for entry in found.values() for part in (entry.rows, entry.inputs, torch.tensor(entry.tokens))],
    )
    return found


def _backpropagate(
    model: Any, matched: dict[Matrix, list[Piece]], batches: list[Tensor], seed: int, report: Callable[[float], None]
) -> dict[Matrix, Sensitivity]:
    device = batches[0].device
    found = {
        m: Sensitivity(torch.zeros(m.shape[0], device=device), torch.zeros(m.shape[1], device=device)) for m in matched
    }
    generator = torch.Generator(device).manual_seed(seed)
    layers = decoder_layers(model)
    widths = sum(sum(matrix.shape) for layer in layers for matrix in within(layer, matched))
    keeps_activations = 4 * widths * batches[0].numel() < KEPT_ACTIVATION_BYTES

    def forward(part: nn.Module, run: Callable[[Tensor], Tensor], hidden: Tensor) -> tuple[Tensor, Backward]:
        members = within(part, matched)
        seen: dict[nn.Linear, tuple[Tensor, Tensor]] = {}
        modules = [piece.module for pieces in members.values() for piece in pieces]
        with torch.enable_grad(), watching(modules, lambda module, x, y: seen.update({module: (x, y)})):
            hidden = hidden.detach().requires_grad_()
            output = run(hidden)

        def backward(gradient: Tensor | None) -> Tensor:
            targets = [hidden, *(y for _, y in seen.values())]
            before, *rest = torch.autograd.grad(output, targets, gradient, materialize_grads=True)
            gradients = dict(zip(seen, rest, strict=True))
            for matrix, pieces in members.items():
                if pieces[0].module in seen:
                    outputs = torch.cat([gradients[piece.module][..., piece.module_rows] for piece in pieces], -1)
                    found[matrix].add(seen[pieces[0].module][0], outputs)
            return before

        return output.detach(), backward

    def again(part: nn.Module, run: Callable[[Tensor], Tensor], hidden: Tensor, gradient: Tensor | None) -> Tensor:
        return forward(part, run, hidden)[1](gradient)

    def sampled_loss(hidden: Tensor) -> Tensor:
        scores = logits_of(model, hidden)[0].log_softmax(-1)
        cumulative = scores.detach().exp().cumsum(-1)
        draws = torch.rand(len(scores), 1, generator=generator, device=device) * cumulative[:, -1:]
        return -scores.gather(1, torch.searchsorted(cumulative, draws)).sum()

    for number, tokens in enumerate(batches):
        stream = Stream.start(model, tokens)
        hidden, steps = stream.hidden, list[Backward]()
        for index, layer in enumerate(layers):
            run = functools.partial(stream.through, layer, index)
            if keeps_activations:
                hidden, backward = forward(layer, run, hidden)
            else:
                hidden, backward = run(hidden), functools.partial(again, layer, run, hidden)
            steps.append(backward)
        head, parts = model.get_output_embeddings(), torch.split(hidden, _HEAD_TOKENS, dim=1)
        gradient = torch.cat([again(head, sampled_loss, part, None) for part in parts], dim=1)
        while steps:
            gradient = steps.pop()(gradient)
        report((number + 1) / len(batches))
    return found
