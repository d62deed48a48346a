"""GPTQ over a whole model, one layer at a time, from what is cached where that can be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pipelines.quant import factors
from pipelines.quant.blocks import Format, Kernels, Quantized
from pipelines.quant.calibration import Matched
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.gptq import gptq
from pipelines.quant.matrices import Matrix

Report = Callable[[float], None]


@dataclass(frozen=True)
class Calibration:
    model: Any
    matched: Matched
    batches: Callable[[], list[Tensor]]
    kernels: Kernels
    memo: CalibrationCache

    def uncorrected(self, report: Report) -> dict[Matrix, Tensor]:
        """What GPTQ will leave of each input's error. It keeps every factor, so no size needs the text again."""
        key = "uncorrected", [(matrix.name, matrix.shape) for matrix in self.matched]
        if not (saved := self.memo.get(*key, device=self.kernels.device)):
            shares = {matrix: torch.ones(matrix.shape[1], device=self.kernels.device) for matrix in self.matched}
            measured = factors.measure(self.model, self.matched, self.batches(), report)
            for factor, group in factors.keeping(measured, self.matched, self.memo):
                shares |= dict.fromkeys(group, factor.uncorrected)
            self.memo.put(*key, tensors=(saved := list(shares.values())))
        return dict(zip(self.matched, saved, strict=True))

    def rounded(self, formats: dict[Matrix, Format], report: Report) -> Iterator[tuple[Matrix, Quantized]]:
        """Those that have fewer than 8 bits; at 8, GPTQ gains nothing measurable."""
        memo, device = self.memo, self.kernels.device
        left = {matrix: twin for matrix, twin in self.matched.items() if formats[matrix].bits < 8}
        total = sum(matrix.size for matrix in left)

        def through(groups: factors.Groups) -> Iterator[tuple[Matrix, Quantized]]:
            for factor, group in groups:
                for matrix in group:
                    # From the source and not the export, so that the result is the same for every backend.
                    made = gptq(left.pop(matrix).weights(), factor, formats[matrix], self.kernels, name=matrix.name)
                    memo.put(matrix.name, matrix.shape, made.format, tensors=[made.codes, made.scales, made.zeros])
                    report(1 - sum(each.size for each in left) / total)
                    yield matrix, made

        for matrix in list(left):
            if known := memo.get(matrix.name, matrix.shape, formats[matrix], device=device):
                del left[matrix]
                yield matrix, Quantized(formats[matrix], *known)
        yield from through(factors.recall(self.matched, set(left), memo, device))
        if left:
            yield from through(factors.measure(self.model, dict(left), self.batches(), lambda done: None))
