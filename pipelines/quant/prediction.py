"""The drift that each format of a matrix would cause."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipelines.quant.blocks import Format, Kernels, Method, as_tensor, quantize
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.matrices import Matrix
from pipelines.quant.rotation import Basis
from pipelines.quant.sensitivity import BLOCKS, Sensitivity

_SAMPLED_ROWS = 512
_INT8_ERROR = 1 / (12 * 127**2)  # Squared, as a share of the largest square in a block of inputs.


@dataclass(frozen=True)
class Evidence:
    sensitivity: Sensitivity
    basis: Basis
    uncorrected: Tensor | None = None  # For each input, the share of its error that GPTQ will leave.
    rounds_inputs: bool = False  # As the CPU's fast kernel does, to 8 bits in the weights' blocks.


def drifts(
    matrix: Matrix, forms: list[Format], known: Evidence, kernels: Kernels, memo: CalibrationCache
) -> dict[Format, float]:
    key = "drift", matrix.name, matrix.shape, matrix.dtype.name, forms, known.rounds_inputs
    if not (saved := memo.get(*key, device=kernels.device)):
        saved = [torch.tensor(_predict(matrix, forms, known, kernels), dtype=torch.float64)]
        memo.put(*key, tensors=saved)
    return dict(zip(forms, saved[0].tolist(), strict=True))


def _sampled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Evenly spaced rows and the ones that matter most, and the share of the whole that each stands for."""
    chosen = torch.arange(len(rows))
    rows = rows.clamp(min=1e-30)
    if len(rows) > 2 * _SAMPLED_ROWS:
        ranked = rows.argsort(descending=True, stable=True)
        top, rest = ranked[:_SAMPLED_ROWS], ranked[_SAMPLED_ROWS:]
        spaced = rest[:: len(rest) // _SAMPLED_ROWS]
        chosen = torch.cat([top, spaced])
        rows = torch.cat([rows[top], rows[spaced] * (rows[rest].sum() / rows[spaced].sum())])
    return chosen, rows / rows.sum()


def _predict(matrix: Matrix, forms: list[Format], known: Evidence, kernels: Kernels) -> list[float]:
    measured, weights = known.sensitivity, as_tensor(matrix.load())
    chosen, shares = _sampled(measured.rows.cpu())
    weights = known.basis.weights(weights)[chosen] if known.basis.writes else known.basis.weights(weights[chosen])
    weights, shares = weights.to(kernels.device).float(), shares.to(kernels.device)
    squares = shares @ weights.square()

    def drift(form: Format) -> float:
        method: Method = "kquant" if form.bits < 8 else "rtn"  # At 8 bits the search hardly changes the prediction.
        inputs = measured.inputs
        if known.uncorrected is not None and form.bits < 8:
            inputs = inputs * known.uncorrected
        rounded = quantize(weights, form, method, kernels, name=matrix.name, importance=inputs).dequantized()
        errors = shares @ (rounded - weights).square()
        total = errors @ inputs + measured.lookups * errors.sum() / squares.sum().clamp(min=1e-30)
        if known.rounds_inputs:
            total += _INT8_ERROR * (squares @ measured.peaks[BLOCKS.index(form.block)])
        return float(total) / (2 * max(int(measured.tokens), 1))

    return list(map(drift, forms))
