"""The calibration text's pass through the source model, which gives GPTQ a factor for each matrix."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from pipelines.quant.calibration import Matched, Stream, decoder_layers, logits_of, watching, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.gptq import Factor, Moments
from pipelines.quant.matrices import Matrix
from pipelines.runtime.source_model import has_bf16

logger = logging.getLogger("olive.press")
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

    def factors(self, members: Matched) -> Groups:
        groups: dict[Moments, list[Matrix]] = {}
        for matrix, twin in members.items():
            if moments := self.moments.get(twin.module):
                groups.setdefault(moments, []).append(matrix)
        for moments, group in groups.items():
            yield Factor.of(moments, members[group[0]].basis), group


def measure(model: Any, matched: Matched, batches: list[Tensor], report: Callable[[float], None]) -> Groups:
    """A layer at a time, then the head. A matrix that the text never reaches, such as an unused expert, gets none."""
    streams = [Stream.start(model, tokens) for tokens in batches]
    layers, device = decoder_layers(model), batches[0].device
    for index, layer in enumerate(layers):
        members, inputs = within(layer, matched), _Inputs()
        with ExitStack() as stack:
            stack.enter_context(watching([twin.module for twin in members.values()], inputs))
            for module in layer.modules():
                # Widened once for all batches, and let go afterwards.
                if isinstance(module, nn.Linear) and not (has_bf16(device) and module.weight.dtype == torch.bfloat16):
                    wide = nn.Parameter(module.weight.to(device, torch.float32), requires_grad=False)
                    stack.enter_context(patch.dict(module._parameters, weight=wide))
            for stream in streams:
                stream.hidden = stream.through(layer, index, stream.hidden)
        yield from inputs.factors(members)
        logger.info("GPTQ: layer %d of %d", index + 1, len(layers))
        report((index + 1) / len(layers))
    head, inputs = model.get_output_embeddings(), _Inputs()
    if members := within(head, matched):
        # Only its inputs are wanted, so it computes nothing.
        with patch.object(head, "forward", lambda hidden: hidden), watching([head], inputs):
            for stream in streams:
                logits_of(model, stream.hidden)
        yield from inputs.factors(members)


def _key(matched: Matched) -> list[tuple[str, tuple[int, int]]]:
    return [(matrix.name, matrix.shape) for matrix in matched]


def keeping(groups: Groups, matched: Matched, memo: CalibrationCache) -> Groups:
    """Saves each as it passes. The list of who shares which comes last, and marks the whole as complete."""
    key, numbers = _key(matched), dict.fromkeys(matched, -1)
    for number, (factor, group) in enumerate(groups):
        triangle = torch.cat([row[index:] for index, row in enumerate(factor.feedback)])
        memo.put(key, number, tensors=[factor.order, triangle, factor.importance, factor.uncorrected])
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
            order, triangle, *costs = saved
            feedback = triangle.new_zeros(len(order), len(order))
            for index, row in enumerate(torch.split(triangle, list(range(len(order), 0, -1)))):
                feedback[index, index:] = row
            yield Factor(order, feedback, *costs), group
