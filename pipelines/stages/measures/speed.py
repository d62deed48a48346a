"""Generation speed, and the memory bandwidth that is its ceiling. A timing is kept only for its own run."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from pipelines import machine
from pipelines.models import shapes
from pipelines.record import AtContext, Record, Result, Speed
from pipelines.stages.base import Job, OfModel, Stage
from pipelines.stages.browser_timing import TimeInBrowser
from pipelines.stages.checks import CheckExport
from pipelines.stages.costs import TORCH_BYTES, Costs, Needs, Weights
from pipelines.stages.measures import Measure, Subject
from pipelines.stages.measures.repetition import first_reply


class Timed(BaseModel):
    speed: Speed | None
    note: str | None = None


class Filled(BaseModel):
    figures: AtContext | None


class Bandwidth(BaseModel):
    bytes_per_s: dict[str, float]  # By device.


def timing_needs(weights: Weights, lengths: tuple[int, ...], costs: Costs) -> Needs:
    seconds = costs.compute_s(4 * sum(lengths)) + costs.decode_s(weights, 80 + 40 * len(lengths))
    memory = costs.loaded_bytes(weights)
    if not weights.is_pytorch:
        memory += 2 * costs.logits_bytes * max(lengths) / 256  # It has logits at every position.
    elif 4 * costs.parameters < 0.7 * machine.memory_bytes():
        memory = TORCH_BYTES + costs.stored_bytes + costs.widened_bytes
    return Needs(memory, 0, costs.opening_s(weights) + max(seconds, 1.5 * len(lengths)))


class Time(OfModel[Timed]):
    run_id: str
    prompt_lengths: tuple[int, ...]
    expert_share: float

    kind = "speed"
    result_type = Timed
    alone = True

    def estimate(self, costs: Costs) -> Needs:
        return timing_needs(self.model.weights, self.prompt_lengths, costs)

    def run(self, job: Job) -> Timed:
        from pipelines.measure import speed

        figures, note = speed.as_shipped(job.open(self.model), self.prompt_lengths, self.expert_share, job.output)
        return Timed(speed=figures, note=note)

    def enter(self, found: Timed, result: Result, record: Record) -> None:
        result.speed = found.speed
        if found.note:
            result.notes.append(found.note)


class TimeFloatExport(Time):
    """What ONNX gains before any quantization. It is for reference."""

    proof: CheckExport

    optional = True

    def enter(self, found: Timed, result: Result, record: Record) -> None:
        record.float_onnx = found.speed

    @classmethod
    def of(cls, proof: CheckExport, record: Record) -> "TimeFloatExport":
        return cls(
            label="Speed: the fp32 export",
            model=proof.model,
            place=proof.place,
            proof=proof,
            run_id=record.id,
            prompt_lengths=record.spec.prompt_lengths[:1],
            expert_share=shapes.expert_share(record.source),
        )


class FillContext(OfModel[Filled]):
    run_id: str
    tokens: int

    kind = "speed_at_context"
    result_type = Filled
    alone = True

    def estimate(self, costs: Costs) -> Needs:
        weights, layers, width = self.model.weights, shapes.layers(costs.source), shapes.width(costs.source)
        cache = 4 * layers * self.tokens * (shapes.layer_matrices(costs.source)[0][0] - width)
        attention_s = 2 * layers * width * self.tokens**2 / costs.speeds.flops
        seconds = costs.opening_s(weights) + costs.compute_s(self.tokens) + attention_s + costs.decode_s(weights, 32)
        return Needs(costs.loaded_bytes(weights) + max(cache, 0) + 4 * costs.logits_bytes, 0, seconds)

    def run(self, job: Job) -> Filled:
        from pipelines.measure import speed

        return Filled(figures=speed.at_context(job.model(self.model)))

    def enter(self, found: Filled, result: Result, record: Record) -> None:
        result.at_context = found.figures


class Ceilings(Stage[Bandwidth]):
    run_id: str
    place: str

    kind = "ceilings"
    result_type = Bandwidth
    alone = optional = True

    @classmethod
    def beside(cls, baseline: Subject) -> "Ceilings":
        return cls(label="Memory bandwidth", run_id=baseline.record.id, place=baseline.place)

    def estimate(self, costs: Costs) -> Needs:
        return Needs(1.2e9, 0, 1.5)

    def run(self, job: Job) -> Bandwidth:
        from pipelines.measure import ceilings

        return Bandwidth(bytes_per_s=ceilings.bandwidths())

    def enter(self, found: Bandwidth, result: Result, record: Record) -> None:
        record.hardware["bandwidth_bytes_per_s"] = found.bytes_per_s


def _stages(subject: Subject) -> Iterator[Stage[Any]]:
    record = subject.record
    fields: dict[str, Any] = subject.fields("Speed") | {
        "run_id": record.id,
        "prompt_lengths": record.spec.prompt_lengths,
        "expert_share": shapes.expert_share(record.source),
    }
    yield TimeInBrowser(**fields, **TimeInBrowser.setting(record)) if subject.is_for_wasm else Time(**fields)
    if record.spec.context and subject.baseline and not subject.is_for_wasm:
        yield FillContext(**subject.fields("Fill the context"), run_id=record.id, tokens=record.spec.context)
    if "repetition" not in record.spec.measure:
        yield first_reply(subject)
    if not subject.baseline:
        yield Ceilings.beside(subject)


MEASURE = Measure(_stages, "speed", "Speed")
