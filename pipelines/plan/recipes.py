"""A candidate's Olive workflow."""

from typing import Any

from pipelines.plan import web_builds
from pipelines.plan.candidates import Candidate
from pipelines.plan.methods import Passes, Request
from pipelines.record import Source
from pipelines.spec import RunSpec

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
PROVIDERS["wasm"] = PROVIDERS["cpu"]


def wrap(spec: RunSpec, source: Source, backend: str, passes: Passes) -> dict[str, Any]:
    model: dict[str, Any] = {
        "type": "HfModel" if source.format == "pytorch" else "ONNXModel",
        "model_path": source.name,
    }
    if source.format == "pytorch" and source.task == "speech":
        model["task"] = "automatic-speech-recognition"
    if source.format == "pytorch" and spec.trust_remote_code:
        model["load_kwargs"] = {"trust_remote_code": True}
    accelerator = {
        "device": "cpu" if backend in {"cpu", "wasm"} else "gpu",
        "execution_providers": [PROVIDERS[backend]],
    }
    return {
        "input_model": model,
        "systems": {"local_system": {"type": "LocalSystem", "accelerators": [accelerator]}},
        "target": "local_system",
        "passes": passes,
        "no_artifacts": True,
    }


def workflow(spec: RunSpec, source: Source, candidate: Candidate) -> dict[str, Any]:
    request, method = Request(spec, source, candidate.backend), candidate.method
    passes = method.stock_passes(request) if spec.passes == "stock" else method.passes(request)
    return wrap(spec, source, candidate.backend, web_builds.finished(passes, source, candidate.backend))
