"""The int4 chain in one pass over the float export, and its variant that fits a size."""

import functools
import json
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
_CURVE_POINTS = 40


class PressCalibratedQuantization(PackagePass):
    """Mixed-precision selection, GPTQ, and 8-bit head and embeddings."""

    @classmethod
    def _default_config(cls, accelerator_spec: Any) -> dict[str, Any]:
        def option(kind: Any, default: Any, description: str) -> Any:
            return PassConfigParam(type_=kind, default_value=default, description=description)

        return super()._default_config(accelerator_spec) | {
            "source": PassConfigParam(type_=str, required=True, description="The checkpoint that was exported."),
            "calibration": PassConfigParam(type_=str, required=True, description="A UTF-8 text file."),
            "selection": option(
                Literal["kld_gradient", "k_quant_mixed", "k_quant_last"], "kld_gradient", "Which layers get 8 bits."
            ),
            "ratio": option(float, 0.65, "The share of all weights that kld_gradient leaves at 4 bits."),
            "group_size": option(Literal[16, 32, 64, 128, 256], 128, "Weights that share a scale."),
            "fit_bytes": option(int | None, None, "Choose bits and block sizes to fit this size instead."),
            "favour": option(
                Literal["size", "speed"] | None,
                None,
                "When fitting: size adds 6 bits, at two products each, and speed keeps to the largest blocks.",
            ),
            "curve": option(str | None, None, "A file for the drift that is predicted at other sizes."),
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
        if config.favour == "size" and self.accelerator_spec.execution_provider != "CPUExecutionProvider":
            raise ValueError("Only the CPU has the kernels for 6 bits; leave out favour.")
        source = handlers.checkpoint_folder(config.source)
        model = source_model.load_lean(source, kernels.device, trust_remote_code=config.trust_remote_code)
        calibration.use_linears(model)
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2 and name.startswith("model.") and "layers" in name:
                largest(parameter, name)  # Now, while the cause can still be named.
        matched = calibration.match(model, found)
        if not matched:
            raise ValueError("The ONNX model's weights are not this source's; name the model it was exported from.")
        tokenizer = functools.cache(lambda: load_tokenizer(source, trust_remote_code=config.trust_remote_code))
        # Not the shortened context, so that builds for any context share their calibration.
        longest = source_model.context_length(model.config)

        def batches(count: int, length: int, most_tokens: int) -> list[torch.Tensor]:
            text = Path(config.calibration).read_text(encoding="utf-8")
            found = windows(tokenizer(), text, count, min(length, longest), spread=True)
            tokens = torch.tensor(found, device=kernels.device)
            logger.info("Calibrating on %d windows of %d tokens (%d asked for)", *tokens.shape, count)
            return list(torch.split(tokens, max(1, most_tokens // tokens.shape[1])))

        choices = {
            matrix: self._formats(matrix, matrix in matched, len(calibration.decoder_layers(model))) for matrix in found
        }
        budget = self._budget(package, choices)
        known, shared = {}, Path(config.memo) if config.memo else None
        memo = CalibrationCache(shared, config.selection_windows, config.seed)
        if any(len(forms) > 1 for forms in choices.values()):
            sample = functools.partial(batches, config.selection_windows, _SELECTION_LENGTH, 1)
            known = sensitivity.measure(
                model, matched, sample, kernels.device, config.seed, memo, lambda done: progress.reach(0.3 * done)
            )
        losses = {
            matrix: calibrated.predicted_drift(matrix, forms, known[matrix], kernels, memo)
            if len(forms) > 1
            else {forms[0]: 0.0}
            for matrix, forms in choices.items()
        }
        formats = self._allocate(losses, budget)

        left = dict.fromkeys(found)
        for matrix, quantized in calibrated.layer_by_layer(
            model,
            matched,
            formats,
            functools.partial(batches, config.windows, config.window_length, _BATCH_TOKENS),
            kernels,
            CalibrationCache(shared, config.windows, config.window_length),
            lambda done: progress.reach(0.3 + 0.65 * done),
            keeps_factors=bool(config.fit_bytes and shared),
        ):
            rewrite.as_blocks(matrix, quantized, weights)
            del left[matrix]
        del model, matched  # Unmaps the checkpoint before the largest matrices are read.
        for matrix in left:
            importance = known[matrix].inputs if matrix in known and not matrix.lookups else None
            values = as_tensor(matrix.load())
            quantized = quantize(values, formats[matrix], "kquant", kernels, name=matrix.name, importance=importance)
            rewrite.as_blocks(matrix, quantized, weights)

    def _allocate(self, losses: dict[Matrix, dict[Format, float]], budget: int) -> dict[Matrix, Format]:
        config = self.config
        costed = {m: {form: (self._cost(m, form), loss) for form, loss in own.items()} for m, own in losses.items()}
        solved = allocation.Allocation(costed)
        if config.fit_bytes and config.curve:
            curve = [(config.fit_bytes - budget + cost, loss) for cost, loss in solved.curve(_CURVE_POINTS)]
            Path(config.curve).write_text(json.dumps(curve))
        return solved.within(budget)

    def _formats_to_fit(self, matrix: Matrix, measurable: bool) -> list[Format]:
        blocks = [block for block in (32, 64, 128) if matrix.shape[1] % block == 0] or [32]
        if not measurable:
            return [Format(8 if stays_wide(matrix) else 4, blocks[-1])]
        if self.config.favour == "speed" and not matrix.lookups:
            blocks = blocks[-1:]
        widths = (4, 6, 8) if self.config.favour == "size" and matrix.shape[1] % blocks[0] == 0 else (4, 8)
        forms = (Format(bits, block) for bits in widths for block in blocks)
        return [form for form in forms if not self.is_misread(matrix, form)]

    def _formats(self, matrix: Matrix, measurable: bool, layers: int) -> list[Format]:
        config = self.config
        if config.fit_bytes:
            return self._formats_to_fit(matrix, measurable)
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
        return form.stored_bytes(matrix.shape) + graph * len(form.planes)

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
