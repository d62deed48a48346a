"""Other ways to run the source in PyTorch, timed for reference."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from pipelines.record import PytorchRow, Record, Result, Speed
from pipelines.stages import imports
from pipelines.stages.base import Job, OfModel, Stage
from pipelines.stages.costs import IMPORT_S, Costs, Needs
from pipelines.stages.measures import Measure, Subject
from pipelines.stages.measures.speed import Ceilings, timing_needs

_COMPILING_S = 120


class TimePytorch(OfModel[Speed]):
    run_id: str
    prompt_length: int
    precision: str
    compiled: bool

    kind = "pytorch"
    result_type = Speed
    alone = optional = True

    @property
    def preload(self) -> imports.Imports:
        return imports.NONE  # The others hide torchao from transformers.

    def estimate(self, costs: Costs) -> Needs:
        needs = timing_needs(self.model.weights, (self.prompt_length,), costs)
        return replace(needs, seconds=needs.seconds + IMPORT_S + (_COMPILING_S if self.compiled else 0))

    def run(self, job: Job) -> Speed:
        from pipelines.measure import speed

        return speed.in_pytorch(job.open(self.model), (self.prompt_length,), job.output, self.precision, self.compiled)

    def enter(self, found: Speed, result: Result, record: Record) -> None:
        record.pytorch.append(PytorchRow(name=self.label, speed=found))

    def enter_failure(self, message: str, record: Record) -> None:
        record.pytorch.append(PytorchRow(name=self.label, error=message))


def _stages(subject: Subject) -> Iterator[Stage[Any]]:
    if subject.baseline:
        return
    yield Ceilings.beside(subject)
    if subject.model.weights.is_pytorch:
        for precision, compiled in product(("bf16", "int8"), (False, True)):
            yield TimePytorch(
                label=f"PyTorch {precision}, {'compiled' if compiled else 'eager'}",
                model=subject.model,
                place=subject.place,
                run_id=subject.record.id,
                prompt_length=subject.record.spec.prompt_lengths[0],
                precision=precision,
                compiled=compiled,
            )


MEASURE = Measure(_stages, "pytorch", "PyTorch reference rows")
