"""What our quantization passes share."""

import logging
from pathlib import Path
from typing import Any

from olive.passes import Pass

from pipelines.passes import handlers
from pipelines.quant import matrices
from pipelines.quant.blocks import Kernels
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import Package, WeightFile

logger = logging.getLogger("olive.press")


class PackagePass(Pass):  # type: ignore[misc]
    """Works on a whole onnxruntime-genai folder, since its graphs can share weights."""

    _accepts_composite_model = True

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        package = Package.open(handlers.folder_of(model))
        found = matrices.find(package)
        if not any(matrix.products for matrix in found):
            raise ValueError("This model has no float MatMul left to quantize; start from a float export.")
        weights, kernels = WeightFile(Path(output_model_path)), Kernels.best()
        logger.info("Quantizing %d matrices on %s", len(found), kernels)
        self.quantize(package, found, weights, kernels)
        package.save(weights)
        return handlers.handler(weights.folder)

    def quantize(self, package: Package, found: list[Matrix], weights: WeightFile, kernels: Kernels) -> None:
        raise NotImplementedError


def stays_wide(matrix: Matrix) -> bool:
    """Embeddings and the head are hurt most by 4 bits. Nothing checks a vision or audio part's quality."""
    return matrix.is_vocabulary or matrix.part in {"vision", "speech"}
