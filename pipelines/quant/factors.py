"""The calibration text's pass through the source model, which gives GPTQ a factor for each matrix."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from pipelines.quant.calibration import Piece, Stream, decoder_layers, watching, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.gptq import Factor, Moments
from pipelines.quant.matrices import Matrix

logger = logging.getLogger("olive.press")
Matched = dict[Matrix, list[Piece]]
Groups = Iterator[tuple[Factor, list[Matrix]]]  # Matrices that read the same inputs share a factor.


class _Inputs:
    """The moments of a layer's inputs. Linears that read the same tensor share theirs."""

    def __init__(self) -> None:
        self.moments: dict[nn.Linear, Moments] = {}
        self._last: tuple[Tensor, Moments] | None = None

    def __call__(self, module: nn.Linear, inputs: Tensor, _: Tensor) -> None:
        if self._last and self._last[0] is inputs:
            self.moments[module] = self._last[1]
            return
        if module not in self.moments:
            self.moments[module] = Moments(inputs.shape[-1], inputs.device)
        self.moments[module].add(inputs.flatten(0, -2))
        self._last = inputs, self.moments[module]


def measure(model: Any, matched: Matched, batches: list[Tensor], report: Callable[[float], None]) -> Groups:
    """A layer at a time. A matrix that the text never reaches, such as an unused expert, gets none."""
    streams = [Stream.start(model, tokens) for tokens in batches]
    layers = decoder_layers(model)
    for index, layer in enumerate(layers):
        members, inputs = within(layer, matched), _Inputs()
        with ExitStack() as stack:
            stack.enter_context(watching([pieces[0].module for pieces in members.values()], inputs))
            for module in layer.modules():
                if isinstance(module, nn.Linear):  # Widened once for all batches, and let go afterwards.
                    wide = nn.Parameter(module.weight.to(batches[0].device, torch.float32), requires_grad=False)
                    stack.enter_context(patch.dict(module._parameters, weight=wide))
            for stream in streams:
                stream.hidden = stream.through(layer, index, stream.hidden)
        groups: dict[Moments, list[Matrix]] = {}
        for matrix, pieces in members.items():
            if moments := inputs.moments.get(pieces[0].module):
                groups.setdefault(moments, []).append(matrix)
        for moments, group in groups.items():
            yield Factor.of(moments), group
        logger.info("GPTQ: layer %d of %d", index + 1, len(layers))
        report((index + 1) / len(layers))


def _key(matched: Matched) -> list[tuple[str, tuple[int, int]]]:
    return [(matrix.name, matrix.shape) for matrix in matched]


def keeping(groups: Groups, matched: Matched, memo: CalibrationCache) -> Groups:
    """Saves each as it passes. The list of who shares which comes last, and marks the whole as complete."""
    key, numbers = _key(matched), dict.fromkeys(matched, -1)
    for number, (factor, group) in enumerate(groups):
        triangle = torch.cat([row[index:] for index, row in enumerate(factor.feedback)])
        memo.put(key, number, tensors=[factor.order, triangle, factor.importance])
        del triangle
        numbers |= dict.fromkeys(group, number)
        yield factor, group
    memo.put(key, "groups", tensors=[torch.tensor(list(numbers.values()))])


def recall(matched: Matched, wanted: set[Matrix], memo: CalibrationCache, device: torch.device) -> Groups:
    """What `keeping` saved for the wanted matrices. It yields fewer, or none, if some of that is lost."""
    key, groups = _key(matched), dict[int, list[Matrix]]()
    for numbers in memo.get(key, "groups", device=device) or []:
        for matrix, number in zip(matched, numbers.tolist(), strict=True):
            if matrix in wanted:
                groups.setdefault(number, []).append(matrix)
    for number, group in groups.items():
        if saved := memo.get(key, number, device=device):
            order, triangle, importance = saved
            feedback = triangle.new_zeros(len(order), len(order))
            for index, row in enumerate(torch.split(triangle, list(range(len(order), 0, -1)))):
                feedback[index, index:] = row
            yield Factor(order, feedback, importance), group
