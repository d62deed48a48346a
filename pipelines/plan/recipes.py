"""A candidate's Olive workflow."""

from typing import Any

from pipelines.plan import web_builds
from pipelines.plan.candidates import Candidate
from pipelines.plan.methods import Passes, Request
from pipelines.record import Result, Search, Source
from pipelines.spec import AUTO, RunSpec

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
PROVIDERS["wasm"] = PROVIDERS["cpu"]
_SHORTENING = {"PressBlockQuantization", "PressCalibratedQuantization", "PressContext"}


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


def _with_context(passes: Passes, context: int) -> Passes:
    """Our quantizers shorten it on their way, which saves writing the model once more."""
    if name := next((name for name, step in passes.items() if step["type"] in _SHORTENING), None):
        return passes | {name: passes[name] | {"context": context}}
    for_web = {name: step for name, step in passes.items() if step["type"] in {web_builds.INTEGERS, web_builds.LAYOUT}}
    before = {name: step for name, step in passes.items() if name not in for_web}
    return before | {"press_context": {"type": "PressContext", "context": context}} | for_web


def result(spec: RunSpec, source: Source, candidate: Candidate) -> Result:
    """The variant before anything is known of it."""
    return Result(
        backend=candidate.backend,
        precision=candidate.precision,
        workflow=workflow(spec, source, candidate),
        fit_bytes=candidate.fit_bytes,
        search=Search() if candidate.precision == AUTO else None,
    )


def workflow(spec: RunSpec, source: Source, candidate: Candidate) -> dict[str, Any]:
    request, method = Request(spec, source, candidate.backend), candidate.method
    passes = method.stock_passes(request) if spec.passes == "stock" else method.passes(request)
    if spec.context and source.task == "text":
        passes = _with_context(passes, spec.context)
    return wrap(spec, source, candidate.backend, web_builds.finished(passes, source, candidate.backend))
