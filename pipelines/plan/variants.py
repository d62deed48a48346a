"""Which backends and precisions go together, and the variants that a request comes to."""

from pipelines.errors import Refused
from pipelines.models import shapes
from pipelines.record import Source
from pipelines.spec import AS_IS, DEFAULT_PRECISIONS, FIT, RunSpec, Variant

FLOATS = ("fp32", "fp16", "bf16")
CALIBRATED = ("int4", FIT)
DESCRIPTIONS = {
    "fp32": "Export only: the CPU's full precision",
    "fp16": "Export only: a GPU's full precision",
    "bf16": "Export only, in bfloat16",
    "int8": "8-bit k-quant in blocks of 32",
    "int4": "Calibrated: 4-bit GPTQ, with the sensitive layers, head and embeddings at 8 bits",
    "int4-rtn": "4-bit round-to-nearest: the quickest to build",
    "q4_k_m": "4-bit k-quant in blocks of 32 (an ONNX model, not a GGUF file)",
    "nf4": "4-bit NormalFloat in blocks of 64",
    FIT: "Calibrated, with bits and block sizes chosen per layer to fit a size",
    AS_IS: "An existing ONNX model, unchanged",
    "imported": "An imported Olive workflow",
}


def float_of(backend: str) -> str:
    return "fp32" if backend == "cpu" else "fp16"


def invalid_pair(backend: str, precision: str, task: str = "text") -> str | None:
    """Why `precision` can't be built for `backend`, with what to choose instead."""
    if task == "speech" and precision not in {"fp32", "fp16", "int8"}:
        return f"Whisper is built in float or int8, not {precision}; choose {float_of(backend)} or int8"
    if precision in {"fp32", "fp16"} and precision != float_of(backend):
        return f"{precision} is not built for {backend}, whose full precision is {float_of(backend)}; choose that"
    if precision == "bf16" and backend != "cuda":
        return f"bf16 has no {backend} kernels; choose {float_of(backend)}, or the cuda backend"
    if precision == "nf4" and backend == "webgpu":
        return "nf4 has no webgpu kernel; choose q4_k_m or int4"
    return None


def _invalid_for(spec: RunSpec, source: Source, backend: str, precision: str) -> str | None:
    if reason := invalid_pair(backend, precision, source.task):
        return reason
    if spec.passes == "stock" and precision == FIT:
        return "Olive's stock passes can't fit a size; leave out --passes stock"
    if spec.passes == "stock" and precision in {"int4", "int4-rtn"}:
        if source.family == "gemma4" or source.format == "onnx":
            return f"Olive's stock {precision} can't start from {source.name}; leave out --passes stock"
        if not shapes.group_size(source, 128):
            return f"Olive's stock {precision} needs widths that 16 divides; leave out --passes stock"
    if source.format == "pytorch":
        return None
    if backend != source.backend:
        return f"{source.name} was exported for {source.backend}, not {backend}; start from its PyTorch source"
    if source.precision in {"quantized", "bf16"} or precision in FLOATS:
        return (
            f"{source.name} is {source.precision} and can't become {precision}; "
            "measure it as it is, without --precision"
        )
    if precision in CALIBRATED and not spec.source:
        return f"{precision} is calibrated on the PyTorch model; name it with --source, or choose q4_k_m"
    return None


def expand(spec: RunSpec, source: Source) -> tuple[list[Variant], list[str]]:
    """The valid pairs, and a note for each that was left out. Whatever has no valid pair at all is refused."""
    backends = spec.backend or (source.backend or "cpu",)
    precisions: list[str] = [*spec.precision, *([FIT] if spec.fit else [])]
    if not precisions and source.format == "onnx":
        return [Variant.model_validate({"backend": source.backend, "precision": AS_IS})], []
    if not precisions:
        precisions = [*map(float_of, backends), "int8"] if source.task == "speech" else list(DEFAULT_PRECISIONS)
    reasons = {(b, p): _invalid_for(spec, source, b, p) for b in backends for p in precisions}
    valid = [pair for pair, reason in reasons.items() if not reason]
    for (backend, precision), reason in reasons.items():
        if all(backend != b for b, _ in valid) or all(precision != p for _, p in valid):
            raise Refused(f"{reason}.")
    if spec.fit:
        smallest = shapes.smallest_bytes(source, 4 if "cpu" in backends else 2)
        if smallest and spec.fit < smallest:
            raise Refused(f"{source.name} can't be that small; the smallest size is {-(-smallest // 10**5) / 10}MB.")
    notes = [f"Left out {b}-{p}: {reason.partition(';')[0]}." for (b, p), reason in reasons.items() if reason]
    return [Variant.model_validate({"backend": b, "precision": p}) for b, p in valid], notes
