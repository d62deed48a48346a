"""The int4 chain in one pass over the float export, and its variant that fits a size."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from olive.passes.pass_config import PassConfigParam

from pipelines import progress
from pipelines.passes import handlers
from pipelines.passes.package_pass import PackagePass, logger, stays_wide
from pipelines.quant import (
    allocation,
    calibration,
    fitting,
    matrices,
    prediction,
    prefill,
    residual_stream,
    rewrite,
    sensitivity,
    splitting,
)
from pipelines.quant.blocks import Format, Kernels, as_tensor, largest, quantize
from pipelines.quant.calibrated import Calibration
from pipelines.quant.calibration_cache import CalibrationCache
from pipelines.quant.matrices import Matrix
from pipelines.quant.prediction import Evidence
from pipelines.quant.rotation import Basis
from pipelines.runtime import source_model
from pipelines.runtime.package import Package, WeightFile
from pipelines.runtime.tokenizer import load_tokenizer, windows

_BATCH_TOKENS = 1024
_SELECTION_LENGTH = 512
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
                fitting.Favour,
                None,
                "When fitting: size adds 6 bits, at two products each, and speed keeps to the largest blocks.",
            ),
            "speed_weight": option(
                float, 0.0, "When fitting for a CPU: the percent of drift that a percent of prefill time is worth."
            ),
            "rotate": option(bool, False, "When fitting: rotate the residual stream, if the family allows it."),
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
        if (config.favour == "size" or config.speed_weight) and not self._is_cpu:
            raise ValueError("6 bits and measured speeds are the CPU's alone; leave out favour and speed_weight.")
        model = self._source_model(kernels)
        table, bases = None, {}
        if config.fit_bytes:
            found = splitting.values_apart(package, found, lambda matrix: True)
            table = matrices.token_table(found, tuple(model.get_input_embeddings().weight.shape))
        if table and config.rotate:
            bases = residual_stream.rotate(table, found)
            logger.info("Rotating the residual stream" if bases else "This family's residual stream can't be rotated")
        matched = calibration.match(model, found, bases)
        if not matched:
            raise ValueError("The ONNX model's weights are not this source's; name the model it was exported from.")
        layers = len(calibration.decoder_layers(model))
        choices = {matrix: self._formats(matrix, matrix in matched or matrix is table, layers) for matrix in found}
        budget, batches = self._budget(package, choices), self._batches(model, kernels)

        known, left = {}, dict.fromkeys(found)
        with self._cache_folder(weights) as shared:
            reading = config.windows, config.window_length, bool(bases)
            memo = CalibrationCache(shared, *reading, config.selection_windows, config.seed)
            if any(len(forms) > 1 for forms in choices.values()):
                sample = functools.partial(batches, config.selection_windows, _SELECTION_LENGTH, 1)
                measuring = kernels.device, config.seed, memo, _between(0, 0.3)
                known = sensitivity.measure(
                    model, matched, table, sample, *measuring, with_peaks=bool(config.fit_bytes)
                )
            text = functools.partial(batches, config.windows, config.window_length, _BATCH_TOKENS)
            gptq = Calibration(model, matched, text, kernels, CalibrationCache(shared, *reading))
            uncorrected = gptq.uncorrected(_between(0.3, 0.7)) if config.fit_bytes else {}

            def losses(matrix: Matrix, forms: list[Format]) -> dict[Format, float]:
                if len(forms) == 1:
                    return {forms[0]: 0.0}
                rounds_inputs = bool(config.fit_bytes) and self._is_cpu
                evidence = Evidence(known[matrix], bases.get(matrix, Basis()), uncorrected.get(matrix), rounds_inputs)
                return prediction.drifts(matrix, forms, evidence, kernels, memo)

            formats = self._allocate({matrix: losses(matrix, forms) for matrix, forms in choices.items()}, budget)
            for matrix, quantized in gptq.rounded(formats, _between(0.7 if config.fit_bytes else 0.3, 0.95)):
                rewrite.as_blocks(matrix, quantized, weights)
                del left[matrix]
        del model, matched, gptq  # Unmaps the checkpoint before the largest matrices are read.
        for matrix in left:
            importance = known[matrix].inputs if matrix in known and not matrix.lookups else None
            values = bases.get(matrix, Basis()).weights(as_tensor(matrix.load()))
            quantized = quantize(values, formats[matrix], "kquant", kernels, name=matrix.name, importance=importance)
            rewrite.as_blocks(matrix, quantized, weights)

    @property
    def _is_cpu(self) -> bool:
        return bool(self.accelerator_spec.execution_provider == "CPUExecutionProvider")

    def _source_model(self, kernels: Kernels) -> Any:
        source = handlers.checkpoint_folder(self.config.source)
        model = source_model.load_for_statistics(
            source, kernels.device, trust_remote_code=self.config.trust_remote_code
        )
        calibration.use_linears(model)
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2 and name.startswith("model.") and "layers" in name:
                largest(parameter, name)  # Now, while the cause can still be named.
        return model

    def _batches(self, model: Any, kernels: Kernels) -> Callable[[int, int, int], list[torch.Tensor]]:
        config, source = self.config, handlers.checkpoint_folder(self.config.source)
        tokenizer = functools.cache(lambda: load_tokenizer(source, trust_remote_code=config.trust_remote_code))
        # Not the shortened context, so that builds for any context share their calibration.
        longest = source_model.context_length(model.config)

        def batches(count: int, length: int, most_tokens: int) -> list[torch.Tensor]:
            text = Path(config.calibration).read_text(encoding="utf-8")
            found = windows(tokenizer(), text, count, min(length, longest), spread=True)
            tokens = torch.tensor(found, device=kernels.device)
            logger.info("Calibrating on %d windows of %d tokens (%d asked for)", *tokens.shape, count)
            return list(torch.split(tokens, max(1, most_tokens // tokens.shape[1])))

        return batches

    @contextmanager
    def _cache_folder(self, weights: WeightFile) -> Iterator[Path | None]:
        """A fit needs one even with nobody to share it, since its factors wait there until the formats are chosen."""
        if self.config.memo or not self.config.fit_bytes:
            yield Path(self.config.memo) if self.config.memo else None
            return
        with tempfile.TemporaryDirectory(dir=weights.folder) as folder:
            yield Path(folder)

    def _allocate(self, losses: dict[Matrix, dict[Format, float]], budget: int) -> dict[Matrix, Format]:
        config = self.config
        costed = {m: {form: (self._cost(m, form), loss) for form, loss in own.items()} for m, own in losses.items()}
        solved = allocation.Allocation(costed)
        if config.fit_bytes and config.curve:
            curve = [(config.fit_bytes - budget + cost, loss) for cost, loss in solved.curve(_CURVE_POINTS)]
            Path(config.curve).write_text(json.dumps(curve))
        if config.fit_bytes and config.speed_weight:
            return allocation.trading_time(costed, solved.within(budget), budget, prefill.time, config.speed_weight)
        return solved.within(budget)

    def _formats_to_fit(self, matrix: Matrix, measurable: bool) -> list[Format]:
        sizes = sensitivity.BLOCKS if self.config.speed_weight else sensitivity.BLOCKS[:-1]  # The last is the CPU's.
        if not measurable:
            return [Format(8 if stays_wide(matrix) else 4, fitting.dividing(matrix, sizes)[-1])]
        return [
            form for form in fitting.formats(matrix, sizes, self.config.favour) if not self.is_misread(matrix, form)
        ]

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
        if self.config.fit_bytes:
            return fitting.added_bytes(matrix, form)
        return matrix.size if form.bits == 8 else 0

    def _budget(self, package: Package, choices: dict[Matrix, list[Format]]) -> int:
        least = sum(min(self._cost(matrix, form) for form in forms) for matrix, forms in choices.items())
        if not self.config.fit_bytes:
            return max(least, int((1 - self.config.ratio) * sum(matrix.size for matrix in choices)))
        fixed = fitting.fixed_bytes(package, choices)
        if least + fixed > self.config.fit_bytes:
            raise ValueError(
                f"This model can't be that small; the smallest size is {-(-(least + fixed) // 10**4) / 100}MB."
            )
        return int(self.config.fit_bytes - fixed)


def _between(start: float, end: float) -> Callable[[float], None]:
    return lambda done: progress.reach(start + (end - start) * done)
