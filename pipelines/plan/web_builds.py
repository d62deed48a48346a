"""What a build for a browser adds to any method, and when there can be none."""

from typing import Any

from pipelines.models import shapes, web
from pipelines.plan import presets
from pipelines.plan.methods import Passes
from pipelines.record import Result, Source

INTEGERS, LAYOUT = "PressIntegerMatMuls", "PressWebLayout"
_LAYER_GRAPH_BYTES = 20_000
_UNPACKING_BYTES = 6  # Per 4-bit weight: the runtime holds every step of unpacking until the whole model has loaded.


def _types(passes: Passes) -> list[str]:
    return [step["type"] for step in passes.values()]


def added_bytes(source: Source, backend: str) -> int:
    """At most what the second graph and the integer form add, which a size to fit must leave room for."""
    if backend not in web.BACKENDS or source.family not in web.FAMILIES:
        return 0
    if backend == "webgpu":
        return (shapes.layers(source) + 1) * _LAYER_GRAPH_BYTES
    scales = 4 * sum(map(sum, shapes.layer_matrices(source)))
    return (shapes.layers(source) + 1) * (2 * _LAYER_GRAPH_BYTES + scales) + 8 * shapes.vocabulary(source)


def finished(passes: Passes, source: Source, backend: str) -> Passes:
    if not passes or backend not in web.BACKENDS or source.family not in web.FAMILIES or LAYOUT in _types(passes):
        return passes
    added = added_bytes(source, backend)
    passes = {
        name: step | {"fit_bytes": step["fit_bytes"] - added} if step.get("fit_bytes") else step
        for name, step in passes.items()
    }
    is_float = all(step.get("precision") == "fp32" or step["type"] == "PressContext" for step in passes.values())
    integers: dict[str, Any] = {"integers": {"type": INTEGERS}} if backend == "wasm" and not is_float else {}
    return passes | integers | {"web": {"type": LAYOUT}}


def is_laid_out(result: Result, source: Source) -> bool:
    passes = (result.workflow or {}).get("passes")
    return LAYOUT in _types(passes) if passes else web.SETTINGS in source.config


def note(source: Source, backends: set[str]) -> list[str]:
    if "webgpu" not in backends or source.family in web.FAMILIES:
        return []
    return [
        f"Transformers.js can't run {source.name} as it is exported, so its webgpu builds are for onnxruntime-genai."
    ]


def _bytes_per_weight(precision: str, source: Source, fit_bytes: int | None) -> float:
    """In wasm's memory, at its fullest."""
    table = min(shapes.vocabulary(source) * shapes.width(source) / source.parameters, 0.5)
    bits = 8 * fit_bytes / source.parameters if fit_bytes else presets.of(precision).bits
    if bits > 16 and not fit_bytes:
        return 4 + 4 * table  # A tied table is transposed at load.
    tables = table * (1 if shapes.is_tied(source) else 2)
    narrow = min(max((8.5 - bits) / 4, 0), 1) * (1 if fit_bytes else 1 - tables)
    return narrow * _UNPACKING_BYTES + (1 - narrow)


def objection(source: Source, precision: str, fit_bytes: int | None) -> str | None:
    """Why there can be no such wasm build."""
    if source.family not in web.FAMILIES:
        return f"Transformers.js can't run {source.name} as it is exported; choose another backend, or another model"
    room = web.wasm_room(source) - shapes.rope_bytes(source, 4)
    each = _bytes_per_weight(precision, source, fit_bytes)
    if each * source.parameters <= room:
        return None
    remedy = "choose int8, which takes the least" if each > 1 and source.parameters <= room else "choose webgpu"
    return (
        f"In {precision} it would take {each * source.parameters / 1e9:.1f} GB of wasm's memory, which has room for "
        f"{max(room, 0) / 1e9:.1f} GB beside this model's cache, "
        f"or {max(room, 0) / each / 1e9:.2f} billion weights; {remedy}"
    )
