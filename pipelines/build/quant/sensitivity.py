"""How much drift each matrix's rounding would cause, from one model and no weight gradients.

To second order, KL = ½ Σₜ (gₜ · Δyₜ)², where Δy is the change in a matrix's output and g is the
gradient there of the log-likelihood of tokens drawn from the model itself. That is approximated by
a factor per row and a factor per input. The backward pass recomputes one layer at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pipelines.build.quant.calibration import Piece, Stream, decoder_layers, logits_of, watching, within
from pipelines.build.quant.matrices import Matrix
from pipelines.build.quant.memo import Memo

_HEAD_TOKENS = 256  # Bounds the logits held at once.


@dataclass
class Sensitivity:
    rows: Tensor  # Σₜ g²
    inputs: Tensor  # Σₜ ‖g‖² x²
    tokens: int = 0


def measure(
    model: Any,
    matched: dict[Matrix, list[Piece]],
    batches: list[Tensor],
    seed: int,
    memo: Memo,
    report: Callable[[float], None],
) -> dict[Matrix, Sensitivity]:
    key = [(matrix.name, matrix.shape) for matrix in matched]
    if known := memo.get(key, device=batches[0].device):
        triples = zip(matched, known[0::3], known[1::3], known[2::3], strict=True)
        return {matrix: Sensitivity(rows, inputs, int(tokens)) for matrix, rows, inputs, tokens in triples}
    found = _backpropagate(model, matched, batches, seed, report)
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

    def backward(part: nn.Module, run: Callable[[Tensor], Tensor], hidden: Tensor, gradient: Tensor | None) -> Tensor:
        members = within(part, matched)
        seen: dict[nn.Linear, tuple[Tensor, Tensor]] = {}
        modules = [piece.module for pieces in members.values() for piece in pieces]
        with torch.enable_grad(), watching(modules, lambda module, x, y: seen.update({module: (x, y)})):
            hidden = hidden.detach().requires_grad_()
            output = run(hidden)
            targets = [hidden, *(y for _, y in seen.values())]
            before, *rest = torch.autograd.grad(output, targets, gradient, materialize_grads=True)
        gradients = dict(zip(seen, rest, strict=True))
        for matrix, pieces in members.items():
            if pieces[0].module not in seen:
                continue
            squares = torch.cat([gradients[p.module][..., p.module_rows] for p in pieces], -1).flatten(0, -2).square()
            weights, entry = squares.sum(1), found[matrix]
            entry.rows += squares.sum(0)
            entry.inputs += weights @ seen[pieces[0].module][0].flatten(0, -2).square()
            entry.tokens += len(weights)
        return before

    def sampled_loss(hidden: Tensor) -> Tensor:
        scores = logits_of(model, hidden)[0].log_softmax(-1)
        cumulative = scores.detach().exp().cumsum(-1)
        draws = torch.rand(len(scores), 1, generator=generator, device=device) * cumulative[:, -1:]
        return -scores.gather(1, torch.searchsorted(cumulative, draws)).sum()

    for number, tokens in enumerate(batches):
        stream = Stream.start(model, tokens)
        states = [stream.hidden]
        for index, layer in enumerate(layers):
            states.append(stream.through(layer, index, states[-1]))
        head = model.get_output_embeddings()
        parts = torch.split(states.pop(), _HEAD_TOKENS, dim=1)
        gradient = torch.cat([backward(head, sampled_loss, part, None) for part in parts], dim=1)
        for index in reversed(range(len(layers))):
            layer = layers[index]
            gradient = backward(layer, lambda h: stream.through(layer, index, h), states.pop(), gradient)  # noqa: B023
        report((number + 1) / len(batches))
    return found
