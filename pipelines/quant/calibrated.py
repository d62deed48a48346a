"""Calibrated quantization of a float package: measure, choose formats, then GPTQ one layer at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from pipelines.quant import factors
from pipelines.quant.blocks import Format, Kernels, Method, Quantized, as_tensor, quantize
from pipelines.quant.calibration import decoder_layers, within
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.gptq import gptq
from pipelines.quant.matrices import Matrix
from pipelines.quant.sensitivity import Sensitivity

_SAMPLED_ROWS = 512


def predicted_drift(
    matrix: Matrix, forms: list[Format], known: Sensitivity, kernels: Kernels, memo: CalibrationCache
) -> dict[Format, float]:
    """The KL that each format would cause."""
    key = "drift", matrix.name, matrix.shape, matrix.dtype.name, forms
    if not (saved := memo.get(*key, device=kernels.device)):
        saved = [torch.tensor(_predict(matrix, forms, known, kernels), dtype=torch.float64)]
        memo.put(*key, tensors=saved)
    return dict(zip(forms, saved[0].tolist(), strict=True))


def _predict(matrix: Matrix, forms: list[Format], known: Sensitivity, kernels: Kernels) -> list[float]:
    """From evenly spaced rows, and the ones that matter most."""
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

    return list(map(drift, forms))


def layer_by_layer(
    model: Any,
    matched: factors.Matched,
    formats: dict[Matrix, Format],
    batches: Callable[[], list[Tensor]],
    kernels: Kernels,
    memo: CalibrationCache,
    report: Callable[[float], None],
    *,
    keeps_factors: bool,
) -> Iterator[tuple[Matrix, Quantized]]:
    """GPTQ for the layers' matrices that have fewer than 8 bits; at 8 it gains nothing measurable.

    With `keeps_factors` every matrix is calibrated, so that other formats need no further pass over the text.
    """
    inner = {matrix: pieces for layer in decoder_layers(model) for matrix, pieces in within(layer, matched).items()}
    left = {matrix for matrix in inner if formats[matrix].bits < 8}

    def rounded(groups: factors.Groups) -> Iterator[tuple[Matrix, Quantized]]:
        for factor, group in groups:
            for matrix in filter(left.__contains__, group):
                # From the source and not the export, so that the result is the same for every backend.
                weights = torch.cat([piece.module.weight[piece.module_rows] for piece in inner[matrix]])
                made = gptq(weights, factor, formats[matrix], kernels, name=matrix.name)
                memo.put(matrix.name, matrix.shape, made.format, tensors=[made.codes, made.scales, made.zeros])
                left.remove(matrix)
                yield matrix, made

    for matrix in filter(left.__contains__, inner):
        if known := memo.get(matrix.name, matrix.shape, formats[matrix], device=kernels.device):
            left.remove(matrix)
            yield matrix, Quantized(formats[matrix], *known)
    yield from rounded(factors.recall(inner, set(left), memo, kernels.device))
    if not left:
        return
    if keeps_factors:
        yield from rounded(factors.keeping(factors.measure(model, inner, batches(), report), inner, memo))
    else:
        narrow = {matrix: pieces for matrix, pieces in inner.items() if matrix in left}
        yield from rounded(factors.measure(model, narrow, batches(), report))
