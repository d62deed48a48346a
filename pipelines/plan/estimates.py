"""Memory, disk and time for a stage, from the model's config and this machine's measured speed.

The constants are fitted to the runs in docs/benchmarks.md, on a CPU. A GPU makes the times too long.
"""

from dataclasses import dataclass
from typing import Any

from pipelines import machine
from pipelines.models import shapes
from pipelines.plan import recipes
from pipelines.plan.stages import Stage
from pipelines.quant import KEPT_ACTIVATION_BYTES
from pipelines.record import Record

_BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "int8": 8.8, "int4": 5.8, "checkpoint": 5.8, "nf4": 4.3}
_FOUR_BIT = 4.65
_TORCH_BYTES, _OLIVE_BYTES, _ONNX_BYTES = 450e6, 600e6, 150e6  # A worker before it has loaded a model.
_TORCH_S, _OLIVE_S, _ONNX_S = 7.0, 10.0, 1.5
_DISK_BYTES_PER_S, _DOWNLOAD_BYTES_PER_S = 120e6, 100e6
_QUESTION_TOKENS, _PROBE_TOKENS, _CLIP_S = 105, 256, 7.5


@dataclass(frozen=True)
class Speeds:
    flops: float
    bytes_per_s: float


@dataclass(frozen=True)
class Needs:
    memory_bytes: int
    disk_bytes: int
    seconds: float


class Estimator:
    def __init__(self, record: Record, speeds: Speeds) -> None:
        source = record.source
        self._record, self._speeds = record, speeds
        self._weights, self._stored = source.parameters, (record.original or source).weight_bytes
        self._table = min(shapes.vocabulary(source) * shapes.width(source), source.parameters // 2)
        self._active = source.parameters * max(shapes.expert_share(source), 0.15)

    def size_bytes(self, precision: str) -> float:
        source = self._record.source
        if precision in {"pytorch", "quantized", "unknown", "as-is"}:
            return self._stored if precision == "pytorch" else source.weight_bytes
        if precision == "fit":
            return min(self._record.spec.fit or 0, self.size_bytes("int8"))
        bits, tables = _BITS.get(precision, _FOUR_BIT), self._table * (1 if shapes.is_tied(source) else 2)
        body = (self._weights - tables) * bits + tables * max(bits, _BITS["int8"])
        return body / 8 + shapes.rope_bytes(source, 4)

    def _compute_s(self, tokens: float) -> float:
        return 2 * self._active * tokens / self._speeds.flops

    def _loaded_bytes(self, precision: str, lean: bool = False) -> float:
        if precision != "pytorch":
            return _ONNX_BYTES + 1.35 * self.size_bytes("fp32" if precision in {"fp16", "bf16"} else precision)
        lean = lean or 4 * self._weights > 0.45 * machine.memory_bytes()
        return _TORCH_BYTES + self._stored + (0 if lean else 4 * self._weights)

    def _decode_s(self, precision: str, tokens: float) -> float:
        size = self.size_bytes("fp32" if precision == "pytorch" else precision) * self._active / self._weights
        overhead = shapes.layers(self._record.source) * (1e-3 if precision == "pytorch" else 1e-4)
        return tokens * (size * (10 if precision == "nf4" else 1.3) / self._speeds.bytes_per_s + overhead)

    def needs(self, stage: Stage) -> Needs:
        memory, disk, seconds = self._olive(stage) if stage.kind == "olive" else self._other(stage)
        return Needs(int(memory), int(disk), seconds)

    def _olive(self, stage: Stage) -> tuple[float, float, float]:
        size = self.size_bytes(stage.precision)
        memory, seconds = _OLIVE_BYTES + 8.0 * self._table, _OLIVE_S + size / _DISK_BYTES_PER_S
        for step in stage.options["workflow"]["passes"].values():
            step_memory, step_seconds = self._pass(step)
            memory, seconds = max(memory, _OLIVE_BYTES + step_memory), seconds + step_seconds
        return memory, size + 0.55 * self._weights * ("memo" in stage.inputs), seconds

    def _pass(self, step: dict[str, Any]) -> tuple[float, float]:
        kind, weights, source = step["type"], self._weights, self._record.source
        if kind in recipes.EXPORTERS:
            return self._stored * (3 if kind == "PressMobiusBuilder" else 1.1) + 6 * self._table, weights / 1e8
        if kind == "PressBlockQuantization":
            return 8 * self._table, weights / 4e7
        tokens = step.get("windows", 0) * step.get("window_length", 0)
        activations = 4 * 512 * shapes.layers(source) * sum(map(sum, shapes.layer_matrices(source)))
        if kind == "PressCalibratedQuantization":
            widest = max(inputs for _, inputs in shapes.layer_matrices(source))
            memory = self._stored + 16 * widest**2 + 4 * self._table + 8 * tokens * shapes.width(source) + 4e8
            memory += activations if activations < KEPT_ACTIVATION_BYTES else 0
            factoring = shapes.layers(source) * widest**3 / self._speeds.flops
            return memory, self._compute_s(
                1.8 * tokens + 4 * 512 * step["selection_windows"]
            ) + factoring + weights / 2e7
        # Olive's own passes hold the whole model in float32, and kld_gradient two of them with gradients.
        copies = 4 if step.get("algorithm") == "kld_gradient" else 2
        return 4 * copies * weights + (copies - 2) * activations, self._compute_s(copies * 2 * tokens) + weights / 4e6

    def _other(self, stage: Stage) -> tuple[float, float, float]:
        options, precision, source = stage.options, stage.precision, self._record.source
        loaded, logits = self._loaded_bytes(precision), 4.0 * 256 * shapes.vocabulary(source)
        opening = (_TORCH_S if precision == "pytorch" else _ONNX_S) + self.size_bytes(precision) / 5e8
        reading = loaded + _TORCH_BYTES * (precision != "pytorch")  # With transformers, which the source has already.
        match stage.kind:
            case "source":
                size = sum(options["files"].values()) if options["on_hub"] or options["copy"] else 0
                return _ONNX_BYTES, size, _ONNX_S + size / _DOWNLOAD_BYTES_PER_S
            case "reference" | "speech_reference":
                return (
                    self._loaded_bytes(precision, True) + 2 * logits,
                    logits,
                    opening + self._compute_s(_PROBE_TOKENS),
                )
            case "export_check":
                weights = self.size_bytes("fp32" if precision in {"fp16", "bf16"} else precision)
                segment = min(weights, max(1 << 30, 8 * self._table))
                return _ONNX_BYTES + segment + 4 * logits, 0, opening + self._compute_s(_PROBE_TOKENS)
            case "check" | "speech_check" | "speech_export_check":
                return loaded + 5 * logits, 0, 2 * opening + self._compute_s(_PROBE_TOKENS)
            case "mmlu" | "tasks":
                questions = options.get("questions") or options["limit"] * len(options["tasks"]) * 2
                tokens = _QUESTION_TOKENS * (questions + options["shots"] * min(questions, 57))
                return reading, 0, _TORCH_S + opening + self._compute_s(0.85 * tokens)
            case "drift_reference":
                disk, seconds = options["windows"] * logits / 2, opening + self._compute_s(600 * options["windows"])
                return self._loaded_bytes(precision, True) + 4 * logits, disk, seconds
            case "drift":
                return loaded + 6 * logits, 0, opening + self._compute_s(600 * options["windows"])
            case "speed" | "pytorch":
                lengths, compiling = options["prompt_lengths"], 120 * options.get("compiled", False)
                seconds = self._compute_s(4 * sum(lengths)) + self._decode_s(precision, 130 * len(lengths))
                wide = _TORCH_BYTES + self._stored + 4 * self._weights
                memory = wide if precision == "pytorch" and 4 * self._weights < 0.7 * machine.memory_bytes() else loaded
                memory += 0 if precision == "pytorch" else 2 * logits * max(lengths) / 256  # At every position.
                return memory, 0, opening + max(seconds, 3.0 * len(lengths)) + compiling
            case "repetition":
                return reading, 0, _TORCH_S + opening + self._decode_s(precision, 288)
            case "speech":
                clips = min(options["clips"], self._record.data["audio"].available or options["clips"])
                return reading, 0, _TORCH_S + opening + self._compute_s(900 * (clips + 10))
            case "audio":
                return _ONNX_BYTES if "listing" in stage.inputs else 1e9, options["clips"] * _CLIP_S * 32_000, 3.0
        return 1.2e9, 0, 3.0
