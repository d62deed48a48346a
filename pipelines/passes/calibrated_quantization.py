"""The int4 chain in one pass over the float export, and its variant that fits a size."""

from pathlib import Path
from typing import Any, Literal

import onnx_ir as ir
import torch
from olive.passes.pass_config import PassConfigParam

from pipelines import progress
from pipelines.passes import handlers
from pipelines.passes.package_pass import PackagePass, logger, stays_wide
from pipelines.quant import allocation, calibrated, calibration, rewrite, sensitivity
from pipelines.quant.blocks import Format, Kernels, as_tensor, largest, quantize
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.matrices import Matrix
from pipelines.runtime import source_model
from pipelines.runtime.package import Package, WeightFile
from pipelines.runtime.tokenizer import load_tokenizer, windows

_BATCH_TOKENS = 1024
_SELECTION_LENGTH = 512
# Nodes, names and alignment that each quantized use adds to the files. An upper bound.
_OVERHEAD_BYTES = 400
_NAME_COPIES = 12


class PressCalibratedQuantization(PackagePass):
    """Mixed-precision selection, GPTQ, and 8-bit head and embeddings."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        def option(kind: Any, default: Any, description: str) -> Any:
            return PassConfigParam(type_=kind, default_value=default, description=description)

        return {
            "source": PassConfigParam(type_=str, required=True, description="The checkpoint that was exported."),
            "calibration": PassConfigParam(type_=str, required=True, description="A UTF-8 text file."),
            "selection": option(
                Literal["kld_gradient", "k_quant_mixed", "k_quant_last"], "kld_gradient", "Which layers get 8 bits."
            ),
            "ratio": option(float, 0.65, "The share of all weights that kld_gradient leaves at 4 bits."),
            "group_size": option(Literal[16, 32, 64, 128, 256], 128, "Weights that share a scale."),
            "fit_bytes": option(int | None, None, "Choose bits and block sizes to fit this size instead."),
            "windows": option(int, 16, "Windows of text for GPTQ."),
            "window_length": option(int, 512, "Tokens per window."),
            "selection_windows": option(int, 4, "Windows of 512 tokens for measuring sensitivity."),
            "seed": option(int, 0, "Seeds the tokens drawn to measure sensitivity."),
            "memo": option(
                str | None, None, "A folder in which builds of this source and text share their calibration."
            ),
            "trust_remote_code": option(bool, False, "Run the source's own Python code."),
        }

    @torch.no_grad()
    def quantize(self, package: Package, found: list[Matrix], weights: WeightFile, kernels: Kernels) -> None:
        config = self.config
        source = handlers.checkpoint_folder(config.source)
        model = source_model.load_lean(source, kernels.device, trust_remote_code=config.trust_remote_code)
        calibration.use_linears(model)
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2 and name.startswith("model.") and "layers" in name:
                largest(parameter, name)  # Now, while the cause can still be named.
        matched = calibration.match(model, found)
        if not matched:
            raise ValueError("The ONNX model's weights are not this source's; name the model it was exported from.")
        tokenizer = load_tokenizer(source, trust_remote_code=config.trust_remote_code)
        text = Path(config.calibration).read_text(encoding="utf-8")

        def text_windows(count: int, length: int) -> torch.Tensor:
            length = min(length, package.config["model"]["context_length"])
            tokens = torch.tensor(windows(tokenizer, text, count, length, spread=True), device=kernels.device)
            logger.info("Calibrating on %d windows of %d tokens (%d asked for)", *tokens.shape, count)
            return tokens

        choices = {
            matrix: self._formats(matrix, matrix in matched, len(calibration.decoder_layers(model))) for matrix in found
        }
        budget = self._budget(package, choices)
        known, shared = {}, Path(config.memo) if config.memo else None
        if any(len(forms) > 1 for forms in choices.values()):
            sample = list(text_windows(config.selection_windows, _SELECTION_LENGTH)[:, None])
            memo = CalibrationCache(shared, config.selection_windows, config.seed)
            known = sensitivity.measure(
                model, matched, sample, config.seed, memo, lambda done: progress.reach(0.3 * done)
            )
        losses = {
            matrix: calibrated.predicted_drift(matrix, forms, known[matrix], kernels)
            if len(forms) > 1
            else {forms[0]: 0.0}
            for matrix, forms in choices.items()
        }
        costed = {
            m: {form: (self._cost(m, form), loss) for form, loss in options.items()} for m, options in losses.items()
        }
        formats = allocation.cheapest(costed, budget)

        tokens = text_windows(config.windows, config.window_length)
        batches = list(torch.split(tokens, max(1, _BATCH_TOKENS // tokens.shape[1])))
        left, memo = dict.fromkeys(found), CalibrationCache(shared, config.windows, config.window_length)
        for matrix, quantized in calibrated.layer_by_layer(
            model, matched, formats, batches, kernels, memo, lambda done: progress.reach(0.3 + 0.65 * done)
        ):
            rewrite.as_blocks(matrix, quantized, weights)
            del left[matrix]
        del model, matched  # Unmaps the checkpoint before the largest matrices are read.
        for matrix in left:
            importance = known[matrix].inputs if matrix in known and not matrix.lookups else None
            values = as_tensor(matrix.load())
            quantized = quantize(values, formats[matrix], "kquant", kernels, name=matrix.name, importance=importance)
            rewrite.as_blocks(matrix, quantized, weights)

    def _formats(self, matrix: Matrix, measurable: bool, layers: int) -> list[Format]:
        config = self.config
        if config.fit_bytes:
            blocks = [block for block in (32, 64, 128) if matrix.shape[1] % block == 0] or [32]
            wide = [Format(8, block) for block in blocks]
            if not measurable:
                return wide[-1:] if stays_wide(matrix) else [Format(4, blocks[-1])]
            return [Format(4, block) for block in blocks] + wide
        narrow, raised = Format(4, config.group_size), Format(8, config.group_size)
        if stays_wide(matrix):
            return [raised]
        if config.selection == "kld_gradient" and measurable:
            return [narrow, raised]
        by_position = config.selection == "k_quant_mixed" and allocation.raised_by_position(matrix.name, layers)
        return [raised if by_position else narrow]

    def _cost(self, matrix: Matrix, form: Format) -> int:
        """Bytes when fitting a size, and otherwise the weights raised to 8 bits."""
        if not self.config.fit_bytes:
            return matrix.size if form.bits == 8 else 0
        uses = matrix.products + 2 * matrix.lookups
        graph = sum(_OVERHEAD_BYTES + _NAME_COPIES * max(len(node.name or ""), len(matrix.name)) for node in uses)
        return form.stored_bytes(matrix.shape) + graph

    def _budget(self, package: Package, choices: dict[Matrix, list[Format]]) -> int:
        least = sum(min(self._cost(matrix, form) for form in forms) for matrix, forms in choices.items())
        if not self.config.fit_bytes:
            return max(least, int((1 - self.config.ratio) * sum(matrix.size for matrix in choices)))
        replaced = {value for matrix in choices for value in matrix.values()}
        kept = [value.const_value for value in package.constants() if value not in replaced]
        fixed = sum(tensor.nbytes + 64 for tensor in kept if tensor is not None)
        fixed += sum(ir.to_proto(model).ByteSize() for model in package.models.values())
        if least + fixed > self.config.fit_bytes:
            raise ValueError(
                f"This model can't be that small; the smallest size is {-(-(least + fixed) // 10**4) / 100}MB."
            )
        return int(self.config.fit_bytes - fixed)
