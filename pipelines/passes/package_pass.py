"""What our quantization passes share."""

import logging
from pathlib import Path
from typing import Any

from olive.passes import Pass
from olive.passes.pass_config import PassConfigParam

from pipelines.passes import context_limit, handlers
from pipelines.quant import matrices
from pipelines.quant.blocks import Format, Kernels
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import Package, WeightFile

logger = logging.getLogger("olive.press")


class PackagePass(Pass):  # type: ignore[misc]
    """Works on a whole onnxruntime-genai folder, since its graphs can share weights."""

    _accepts_composite_model = True

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        description = "As PressContext, but first, so that a size to fit can spend what that saves."
        return {"context": PassConfigParam(type_=int | None, default_value=None, description=description)}

    def _run_for_config(self, model: Any, config: Any, output_model_path: str) -> Any:
        package = Package.open(handlers.folder_of(model))
        if config.context:
            context_limit.apply(package, config.context)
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

    def is_misread(self, matrix: Matrix, form: Format) -> bool:
        """CUDA's GatherBlockQuantized reads 4-bit zero points as one array, with no padding at a row's end."""
        is_cuda = self.accelerator_spec.execution_provider == "CUDAExecutionProvider"
        return is_cuda and bool(matrix.lookups) and form.bits == 4 and -(-matrix.shape[1] // form.block) % 2 == 1


def stays_wide(matrix: Matrix) -> bool:
    """Embeddings and the head are hurt most by 4 bits. Nothing checks a vision or audio part's quality."""
    return matrix.is_vocabulary or matrix.part in {"vision", "speech"}
