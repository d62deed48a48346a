"""Calibrated quantization of a float package: measure, choose formats, then GPTQ one layer at a time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from pipelines.quant.blocks import Format, Kernels, Method, Quantized, as_tensor, quantize
from pipelines.quant.calibration import Piece, Stream, decoder_layers, watching, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.gptq import Factor, Moments, gptq
from pipelines.quant.matrices import Matrix
from pipelines.quant.sensitivity import Sensitivity

logger = logging.getLogger("olive.press")
_SAMPLED_ROWS = 512


def predicted_drift(matrix: Matrix, forms: list[Format], known: Sensitivity, kernels: Kernels) -> dict[Format, float]:
    """The KL that each format would cause, from evenly spaced rows and the ones that matter most."""
    weights, rows = as_tensor(matrix.load()), known.rows.cpu()
    if len(rows) > 2 * _SAMPLED_ROWS:
        ranked = rows.argsort(descending=True)
        rest = ranked[_SAMPLED_ROWS:]
        spaced = rest[:: len(rest) // _SAMPLED_ROWS]
        share = rows[rest].sum() / rows[spaced].sum().clamp(min=1e-30)
        weights = weights[torch.cat([ranked[:_SAMPLED_ROWS], spaced])]
        rows = torch.cat([rows[ranked[:_SAMPLED_ROWS]], rows[spaced] * share])
    weights, rows = weights.to(kernels.device).float(), (rows / rows.sum().clamp(min=1e-30)).to(kernels.device)

    def drift(form: Format) -> float:
        method: Method = "kquant" if form.bits < 8 else "rtn"  # At 8 bits the search hardly changes the prediction.
        rounded = quantize(weights, form, method, kernels, name=matrix.name, importance=known.inputs).dequantized()
        return float(rows @ ((rounded - weights).square() @ known.inputs)) / (2 * max(known.tokens, 1))

    return {form: drift(form) for form in forms}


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


def layer_by_layer(
    model: Any,
    matched: dict[Matrix, list[Piece]],
    formats: dict[Matrix, Format],
    batches: list[Tensor],
    kernels: Kernels,
    memo: CalibrationCache,
    report: Callable[[float], None],
) -> Iterator[tuple[Matrix, Quantized]]:
    """GPTQ for the matrices of `matched` that have fewer than 8 bits; at 8 it gains nothing measurable."""
    narrow = {matrix: pieces for matrix, pieces in matched.items() if formats[matrix].bits < 8}
    for matrix in list(narrow):
        if known := memo.get(matrix.name, matrix.shape, formats[matrix], device=kernels.device):
            del narrow[matrix]
            yield matrix, Quantized(formats[matrix], *known)
    if not narrow:
        logger.info("GPTQ: nothing is left to calibrate")
        return
    streams = [Stream.start(model, tokens) for tokens in batches]
    layers = decoder_layers(model)
    for index, layer in enumerate(layers):
        members, inputs = within(layer, narrow), _Inputs()
        with ExitStack() as stack:
            stack.enter_context(watching([pieces[0].module for pieces in members.values()], inputs))
            for module in layer.modules():
                if isinstance(module, nn.Linear):  # Widened once for all batches, and let go afterwards.
                    wide = nn.Parameter(module.weight.to(kernels.device, torch.float32), requires_grad=False)
                    stack.enter_context(patch.dict(module._parameters, weight=wide))
            for stream in streams:
                stream.hidden = stream.through(layer, index, stream.hidden)
        groups: dict[Moments, list[Matrix]] = {}
        for matrix, pieces in members.items():
            if moments := inputs.moments.get(pieces[0].module):
                groups.setdefault(moments, []).append(matrix)
        for moments, group in groups.items():
            factor = Factor.of(moments)
            for matrix in group:
                # From the source and not the export, so that the result is the same for every backend.
                weights = torch.cat([piece.module.weight[piece.module_rows] for piece in members[matrix]])
                made = gptq(weights, factor, formats[matrix], kernels, name=matrix.name)
                memo.put(matrix.name, matrix.shape, made.format, tensors=[made.codes, made.scales, made.zeros])
                yield matrix, made
        logger.info("GPTQ: layer %d of %d", index + 1, len(layers))
        report((index + 1) / len(layers))
