"""How much drift each matrix's rounding would cause, from one model and no weight gradients.

To second order, KL = ½ Σₜ (gₜ · Δyₜ)², where Δy is the change in a matrix's output and g is the
gradient there of the log-likelihood of tokens drawn from the model itself. That is approximated by
a factor per row and a factor per input. The backward pass recomputes one layer at a time,
unless the model is so small that every layer's activations can be kept.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from pipelines.quant import KEPT_ACTIVATION_BYTES
from pipelines.quant.calibration import Matched, Stream, decoder_layers, logits_of, watching, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.matrices import Matrix

BLOCKS = 32, 64, 128, 256
_HEAD_TOKENS = 256  # Bounds the logits held at once.
Backward = Callable[[Tensor | None], Tensor]


@dataclass
class Sensitivity:
    rows: Tensor  # Σₜ g²
    inputs: Tensor  # Σₜ ‖g‖² x²
    peaks: Tensor  # The same with the largest x² of each input's block, for each of BLOCKS. Empty unless asked for.
    lookups: Tensor  # Σₜ ‖g‖² ‖y‖² / width, where y is the row that a token looks up.
    tokens: Tensor

    @classmethod
    def empty(cls, matrix: Matrix, device: torch.device, *, with_peaks: bool) -> "Sensitivity":
        rows, width = matrix.shape
        shapes = (rows,), (width,), (len(BLOCKS) if with_peaks else 0, width), (), ()
        return cls(*(torch.zeros(shape, device=device) for shape in shapes))

    def add(self, inputs: Tensor, gradients: Tensor) -> None:
        squares, inputs = gradients.square(), inputs.square()
        by_token, width = squares.sum(1), inputs.shape[1]
        self.rows += squares.sum(0)
        self.inputs += by_token @ inputs
        self.tokens += len(squares)
        for peaks, block in zip(self.peaks, BLOCKS, strict=False):
            padded = nn.functional.pad(inputs, (0, -width % block)) if width % block else inputs
            peaks += (by_token @ padded.reshape(len(padded), -1, block).amax(2)).repeat_interleave(block)[:width]


def measure(
    model: Any,
    matched: Matched,
    table: Matrix | None,
    batches: Callable[[], list[Tensor]],
    device: torch.device,
    seed: int,
    memo: CalibrationCache,
    report: Callable[[float], None],
    *,
    with_peaks: bool,
) -> dict[Matrix, Sensitivity]:
    """For the matched matrices, and for the embeddings if they are given as `table`."""
    found = {m: Sensitivity.empty(m, device, with_peaks=with_peaks) for m in (*matched, table) if m}
    key, parts = [(matrix.name, matrix.shape) for matrix in found], len(fields(Sensitivity))
    if known := memo.get(key, with_peaks, device=device):
        return {matrix: Sensitivity(*known[n * parts : (n + 1) * parts]) for n, matrix in enumerate(found)}
    _backpropagate(model, matched, table, found, batches(), seed, report)
    memo.put(key, with_peaks, tensors=[part for entry in found.values() for part in vars(entry).values()])
    return found


def _backpropagate(
    model: Any,
    matched: Matched,
    table: Matrix | None,
    found: dict[Matrix, Sensitivity],
    batches: list[Tensor],
    seed: int,
    report: Callable[[float], None],
) -> None:
    device = batches[0].device
    generator = torch.Generator(device).manual_seed(seed)
    layers = decoder_layers(model)
    widths = sum(sum(matrix.shape) for layer in layers for matrix in within(layer, matched))
    keeps_activations = 4 * widths * batches[0].numel() < KEPT_ACTIVATION_BYTES

    def forward(part: nn.Module, run: Callable[[Tensor], Tensor], hidden: Tensor) -> tuple[Tensor, Backward]:
        members = within(part, matched)
        seen: dict[nn.Linear, tuple[Tensor, Tensor]] = {}
        modules = [piece.module for twin in members.values() for piece in twin.pieces]
        with torch.enable_grad(), watching(modules, lambda module, x, y: seen.update({module: (x, y)})):
            hidden = hidden.detach().requires_grad_()
            output = run(hidden)

        def backward(gradient: Tensor | None) -> Tensor:
            targets = [hidden, *(y for _, y in seen.values())]
            before, *rest = torch.autograd.grad(output, targets, gradient, materialize_grads=True)
            gradients = dict(zip(seen, rest, strict=True))
            for matrix, twin in members.items():
                if twin.module in seen:
                    outputs = torch.cat([gradients[piece.module][..., piece.module_rows] for piece in twin.pieces], -1)
                    inputs = twin.basis.inputs(seen[twin.module][0].flatten(0, -2))
                    found[matrix].add(inputs, twin.basis.gradients(outputs.flatten(0, -2)))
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
        if table:
            found[table].lookups += (gradient.square().sum(-1) * stream.hidden.square().mean(-1)).sum()
            if table not in matched:
                found[table].tokens += tokens.numel()
        report((number + 1) / len(batches))
