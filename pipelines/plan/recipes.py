"""A variant's Olive workflow. A new precision is one function here.

`$source` and `$calibration` stand for paths that only the machine that runs the workflow knows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipelines.models import catalog, shapes
from pipelines.plan import variants
from pipelines.record import Source
from pipelines.spec import AS_IS, FIT, RunSpec, Variant

Passes = dict[str, dict[str, Any]]
EXPORTERS = ("PressModelBuilder", "PressMobiusBuilder")
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
# Effort -> windows for GPTQ, their length, and windows of 512 tokens for selection. Thorough is the published setting.
CALIBRATION = {"quick": (8, 512, 2), "standard": (16, 512, 4), "thorough": (128, 2048, 256)}
_FIT_FACTOR = 3  # Fitting a size has more to decide, and takes this much more text.


@dataclass(frozen=True)
class Request:
    spec: RunSpec
    source: Source
    backend: str

    @property
    def group_size(self) -> int:
        """The published size, or the largest that fits the model. Our passes can pad if none does."""
        return shapes.group_size(self.source, 32 if self.backend == "webgpu" else 128) or 32

    @property
    def selection(self) -> str:
        entry = catalog.load().entry(self.source.name)
        return entry.selection if entry else "kld_gradient"

    def export(self, precision: str | None = None) -> Passes:
        if self.source.format == "onnx":
            return {}
        exporter = catalog.load().families[self.source.family].exporter
        step: dict[str, Any] = {"type": exporter, "precision": precision or variants.float_of(self.backend)}
        can_share = exporter == "PressModelBuilder" and self.spec.passes == "press"
        if can_share and shapes.is_tied(self.source):
            step["extra_options"] = {"shared_embeddings": True}
        return {"export": step}


def _blocks(method: str, bits: int) -> Callable[[Request], Passes]:
    step = {"type": "PressBlockQuantization", "method": method, "bits": bits, "block_size": 32}
    return lambda request: request.export() | {"quantize": step}


def _calibrated(request: Request, factor: int = 1, **options: Any) -> Passes:
    windows, length, selection_windows = CALIBRATION[request.spec.effort]
    factor = 1 if request.spec.effort == "thorough" else factor
    step = {"type": "PressCalibratedQuantization", "source": "$source", "calibration": "$calibration", **options}
    step |= {"windows": factor * windows, "window_length": length, "selection_windows": factor * selection_windows}
    step |= {"seed": request.spec.seed} | ({"trust_remote_code": True} if request.spec.trust_remote_code else {})
    return request.export() | {"quantize": step}


def _stock_kquant(bits: int) -> Callable[[Request], Passes]:
    def recipe(request: Request) -> Passes:
        step = {"type": "OnnxKQuantQuantization", "bits": bits, "block_size": 32, "save_as_external_data": True}
        published = {"accuracy_level": 4} if request.source.task == "speech" and request.backend == "cpu" else {}
        return request.export() | {"quantize": step | published}

    return recipe


def _stock_checkpoint(request: Request, first: Passes) -> Passes:
    wide = {name: {"bits": 8} for name in ("lm_head", "model.embed_tokens")}
    grid = {"sym": False, "group_size": request.group_size}
    head = {"type": "Rtn", "bits": 8, **grid, "lm_head": True, "embeds": True, "overrides": wide}
    tie = {"type": "GraphSurgeries", "surgeries": [{"surgeon": "TieWordEmbeddings"}], "save_as_external_data": True}
    return first | {"head": head} | request.export("int4") | ({"tie": tie} if shapes.is_tied(request.source) else {})


def calibration_options(spec: RunSpec, pass_type: str) -> dict[str, Any]:
    """What Olive's own selection and GPTQ passes need to read our text."""
    windows, length, selection_windows = CALIBRATION[spec.effort]
    if pass_type == "PressGptq":
        return {"calibration": "$calibration", "windows": windows, "window_length": length}
    return {"calibration": "$calibration", "windows": selection_windows, "window_length": 512}


def _stock_int4(request: Request) -> Passes:
    grid = {"bits": 4, "sym": False, "group_size": request.group_size}
    select = {"type": "PressSelectiveMixedPrecision", "algorithm": request.selection, "high_bits": 8, "ratio": 0.65}
    steps: Passes = {"select": select | grid, "gptq": {"type": "PressGptq"} | grid}
    steps = {name: step | calibration_options(request.spec, step["type"]) for name, step in steps.items()}
    return _stock_checkpoint(request, steps)


RECIPES: dict[str, Callable[[Request], Passes]] = {
    "fp32": lambda request: request.export("fp32"),
    "fp16": lambda request: request.export("fp16"),
    "bf16": lambda request: request.export("bf16"),
    "int8": _blocks("kquant", 8),
    "q4_k_m": _blocks("kquant", 4),
    "int4-rtn": _blocks("rtn", 4),
    "nf4": _blocks("nf4", 4),
    "int4": lambda request: _calibrated(request, selection=request.selection, group_size=request.group_size),
    FIT: lambda request: _calibrated(request, _FIT_FACTOR, fit_bytes=request.spec.fit),
    AS_IS: lambda request: {},
}
STOCK_RECIPES: dict[str, Callable[[Request], Passes]] = RECIPES | {
    "int8": _stock_kquant(8),
    "q4_k_m": _stock_kquant(4),
    "int4-rtn": lambda request: _stock_checkpoint(
        request, {"round": {"type": "Rtn", "bits": 4, "sym": False, "group_size": request.group_size}}
    ),
    "nf4": lambda request: (
        request.export()
        | {"quantize": {"type": "OnnxBnb4Quantization", "precision": "nf4", "save_as_external_data": True}}
    ),
    "int4": _stock_int4,
}


def wrap(spec: RunSpec, source: Source, backend: str, passes: Passes) -> dict[str, Any]:
    model: dict[str, Any] = {
        "type": "HfModel" if source.format == "pytorch" else "ONNXModel",
        "model_path": source.name,
    }
    if source.format == "pytorch" and source.task == "speech":
        model["task"] = "automatic-speech-recognition"
    if source.format == "pytorch" and spec.trust_remote_code:
        model["load_kwargs"] = {"trust_remote_code": True}
    accelerator = {"device": "cpu" if backend == "cpu" else "gpu", "execution_providers": [PROVIDERS[backend]]}
    return {
        "input_model": model,
        "systems": {"local_system": {"type": "LocalSystem", "accelerators": [accelerator]}},
        "target": "local_system",
        "passes": passes,
        "no_artifacts": True,
    }


def workflow(spec: RunSpec, source: Source, variant: Variant) -> dict[str, Any]:
    recipe = (STOCK_RECIPES if spec.passes == "stock" else RECIPES)[variant.precision]
    return wrap(spec, source, variant.backend, recipe(Request(spec, source, variant.backend)))
