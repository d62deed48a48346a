"""Quantization that needs no data: k-quant, round-to-nearest and NF4."""

from typing import Any, Literal

from olive.passes.pass_config import PassConfigParam

from pipelines import progress
from pipelines.passes.package_pass import PackagePass, stays_wide
from pipelines.quant import allocation, rewrite, splitting
from pipelines.quant.blocks import Format, Kernels, as_tensor, quantize
from pipelines.quant.matrices import Matrix
from pipelines.runtime.package import Package, WeightFile


class PressBlockQuantization(PackagePass):
    """Quantizes every MatMul and embedding table, one tensor at a time. Tied weights stay tied."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        return super()._default_config(accelerator_spec) | {
            "method": PassConfigParam(
                type_=Literal["kquant", "rtn", "nf4"],
                default_value="kquant",
                description="kquant searches each block's grid, rtn spans its range, nf4 is NormalFloat in "
                "blocks of 64.",
            ),
            "bits": PassConfigParam(type_=Literal[4, 8], default_value=4, description="Bits per code."),
            "vocabulary_bits": PassConfigParam(
                type_=Literal[4, 8], default_value=8, description="Bits for embeddings, head, vision and audio parts."
            ),
            "mixed": PassConfigParam(
                type_=bool, default_value=False, description="Give 8 bits to the matrices that usually need them."
            ),
            "block_size": PassConfigParam(
                type_=Literal[16, 32, 64, 128, 256], default_value=32, description="Weights that share a scale."
            ),
        }

    def quantize(self, package: Package, found: list[Matrix], weights: WeightFile, kernels: Kernels) -> None:
        config, total, done = self.config, sum(matrix.size for matrix in found), 0
        decoder = package.config["model"]["decoder"]
        few_values = decoder.get("num_key_value_heads", 0) < decoder.get("num_attention_heads", 0)

        def is_raised(matrix: Matrix) -> bool:
            layers = decoder["num_hidden_layers"]
            return config.mixed and allocation.raised_without_data(matrix.name, layers, few_values=few_values)

        # A QKV that can't be taken apart stays narrow.
        for matrix in splitting.values_apart(package, found, is_raised):
            values = as_tensor(matrix.load())
            if config.method == "nf4" and not stays_wide(matrix):
                rewrite.as_nf4(matrix, values, weights)
            else:
                bits = 8 if is_raised(matrix) and not splitting.is_fused(matrix) else config.bits
                form = Format(config.vocabulary_bits if stays_wide(matrix) else bits, config.block_size)
                if self.is_misread(matrix, form):
                    raise ValueError(f"CUDA would misread {matrix.name} at 4 bits; set vocabulary_bits to 8.")
                method: Any = "rtn" if config.method == "rtn" else "kquant"
                rewrite.as_blocks(matrix, quantize(values, form, method, kernels, name=matrix.name), weights)
            done += matrix.size
            progress.reach(done / total)
