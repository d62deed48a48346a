"""The builds that a request comes to."""

from collections.abc import Iterable
from dataclasses import dataclass

from pipelines.errors import Refused
from pipelines.models import shapes
from pipelines.plan import presets, search, web_builds
from pipelines.plan.methods import Calibrated, Export, Method, Request, float_of
from pipelines.record import Source
from pipelines.spec import AS_IS, AUTO, DEFAULT_PRECISIONS, FIT, RunSpec


@dataclass(frozen=True)
class Candidate:
    backend: str
    precision: str  # Its name on that backend: a preset's, or any other.
    method: Method

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"

    @property
    def fit_bytes(self) -> int | None:
        return self.method.fit_bytes if isinstance(self.method, Calibrated) else None


def _smallest_bytes(spec: RunSpec, source: Source, backends: Iterable[str]) -> int | None:
    def on(backend: str) -> int | None:
        float_bytes = 4 if float_of(backend) == "fp32" else 2
        size = shapes.smallest_bytes(source, float_bytes, spec.context, for_cuda=backend == "cuda")
        return size and size + web_builds.added_bytes(source, backend)

    return max(filter(None, map(on, backends)), default=None)


def _first_try(spec: RunSpec, source: Source, backends: Iterable[str]) -> int:
    smallest = _smallest_bytes(spec, source, backends)
    if not smallest:
        return search.rounded(1.25 * source.parameters + shapes.rope_bytes(source, 4))
    return search.first_size(smallest, spec.max_drift)


def _check_context(spec: RunSpec, source: Source) -> None:
    if spec.context and source.task == "text" and 0 < (whole := shapes.context_length(source)) < spec.context:
        raise Refused(f"{source.name} has a context of {whole:,} tokens; lower --context to that, or leave it out.")


def _objection(spec: RunSpec, source: Source, candidate: Candidate) -> str | None:
    if source.task == "speech" and presets.is_fit(candidate.precision):
        return "Whisper can't be fitted to a size; leave out --fit"
    if reason := presets.invalid_pair(candidate.backend, candidate.precision, source.task):
        return reason
    if source.format == "onnx" and candidate.backend != source.backend:
        return (
            f"{source.name} was exported for {source.backend}, not {candidate.backend}; start from its PyTorch source"
        )
    if source.format == "onnx" and (source.precision in {"quantized", "bf16"} or isinstance(candidate.method, Export)):
        return (
            f"{source.name} is {source.precision} and can't become {candidate.precision}; "
            "leave --precision and --fit empty to measure it as it is"
        )
    fit_bytes = candidate.fit_bytes
    if candidate.backend == "wasm" and (reason := web_builds.objection(source, candidate.precision, fit_bytes)):
        return reason
    return candidate.method.objection(Request(spec, source, candidate.backend))


def _given_the_rest(reason: str, candidate: Candidate, source: Source, valid: list[Candidate]) -> str:
    """A preset's advice is for a pair alone. What it advises may be among the other things that were asked for."""
    backend, precision = candidate.backend, candidate.precision
    if not valid or reason != presets.invalid_pair(backend, precision, source.task):
        return reason
    cause = reason.partition(";")[0]
    if backend in {other.backend for other in valid}:
        return f"{cause}; take {precision} out of --precision"
    remedy = f"add {float_of(backend)} to --precision, or take {backend} out of --backend"
    return f"{cause}, so {backend} would get no build; {remedy}"


def expand(spec: RunSpec, source: Source) -> tuple[list[Candidate], list[str]]:
    """The valid pairs, and a note for each that was left out. Whatever has no valid pair at all is refused."""
    backends, names = spec.backend or (source.backend or "cpu",), spec.precision
    _check_context(spec, source)
    if not names and not spec.fit:
        if source.format == "onnx":
            if spec.context and source.task == "text":
                raise Refused(f"{source.name} would be measured as it is; leave out --context, or name a --precision.")
            unused = ", ".join(backend for backend in backends if backend != source.backend)
            note = f"{source.name} was built for {source.backend}, so it is not measured on {unused}."
            return [Candidate(str(source.backend), AS_IS, Method())], [note] if unused else []
        names = (*map(float_of, backends), "int8") if source.task == "speech" else DEFAULT_PRECISIONS
    methods = {name: presets.of(name).method for name in names}
    if AUTO in methods:
        methods[AUTO] = Calibrated(_first_try(spec, source, backends), is_searched=True)
    for size in spec.sizes:
        methods[presets.fit_name(size) if len(spec.sizes) > 1 else FIT] = Calibrated(size)

    pairs = [Candidate(backend, name, method) for backend in backends for name, method in methods.items()]
    reasons = {candidate: _objection(spec, source, candidate) for candidate in pairs}
    valid, notes = [candidate for candidate in pairs if not reasons[candidate]], []
    for candidate, reason in reasons.items():
        was_named = bool(spec.precision) or presets.is_fit(candidate.precision)
        has_no_backend = was_named and candidate.precision not in {c.precision for c in valid}
        if has_no_backend or candidate.backend not in {c.backend for c in valid}:
            raise Refused(f"{_given_the_rest(str(reason), candidate, source, valid)}.")
        if reason:
            notes.append(f"Left out {candidate.name}: {reason.partition(';')[0]}.")
    if spec.sizes and min(spec.sizes) < (smallest := _smallest_bytes(spec, source, backends) or 0):
        raise Refused(f"{source.name} can't be that small; the smallest size is {-(-smallest // 10**5) / 10}MB.")
    return valid, notes + web_builds.note(source, {candidate.backend for candidate in valid})
