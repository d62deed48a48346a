"""The builds that a request comes to."""

from dataclasses import dataclass

from pipelines.errors import Refused
from pipelines.models import shapes
from pipelines.plan import presets
from pipelines.plan.methods import Calibrated, Export, Method, Request, float_of
from pipelines.record import Source
from pipelines.spec import AS_IS, DEFAULT_PRECISIONS, FIT, RunSpec


@dataclass(frozen=True)
class Candidate:
    backend: str
    precision: str  # Its name on that backend: a preset's, or any other.
    method: Method

    @property
    def name(self) -> str:
        return f"{self.backend}-{self.precision}"


def _objection(spec: RunSpec, source: Source, candidate: Candidate) -> str | None:
    if reason := presets.invalid_pair(candidate.backend, candidate.precision, source.task):
        return reason
    if source.format == "onnx" and candidate.backend != source.backend:
        return (
            f"{source.name} was exported for {source.backend}, not {candidate.backend}; start from its PyTorch source"
        )
    if source.format == "onnx" and (source.precision in {"quantized", "bf16"} or isinstance(candidate.method, Export)):
        return (
            f"{source.name} is {source.precision} and can't become {candidate.precision}; "
            "measure it as it is, without --precision"
        )
    return candidate.method.objection(Request(spec, source, candidate.backend))


def expand(spec: RunSpec, source: Source) -> tuple[list[Candidate], list[str]]:
    """The valid pairs, and a note for each that was left out. Whatever has no valid pair at all is refused."""
    backends, names = spec.backend or (source.backend or "cpu",), spec.precision
    if not names and not spec.fit:
        if source.format == "onnx":
            return [Candidate(str(source.backend), AS_IS, Method())], []
        names = (*map(float_of, backends), "int8") if source.task == "speech" else DEFAULT_PRECISIONS
    methods = {name: presets.of(name).method for name in names}
    if spec.fit:
        methods[FIT] = Calibrated(fit_bytes=spec.fit)

    pairs = [Candidate(backend, name, method) for backend in backends for name, method in methods.items()]
    reasons = {candidate: _objection(spec, source, candidate) for candidate in pairs}
    valid, notes = [candidate for candidate in pairs if not reasons[candidate]], []
    for candidate, reason in reasons.items():
        if candidate.backend not in {c.backend for c in valid} or candidate.precision not in {
            c.precision for c in valid
        }:
            raise Refused(f"{reason}.")
        if reason:
            notes.append(f"Left out {candidate.name}: {reason.partition(';')[0]}.")
    if spec.fit:
        smallest = shapes.smallest_bytes(source, 4 if "cpu" in backends else 2)
        if smallest and spec.fit < smallest:
            raise Refused(f"{source.name} can't be that small; the smallest size is {-(-smallest // 10**5) / 10}MB.")
    return valid, notes
