"""A short conversation, to see whether a build falls into loops."""

from pipelines.record import Record, Repetition, Result
from pipelines.stages import imports
from pipelines.stages.base import Job, ModelStage, OfModel
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Measure, Subject

_TOKENS = 288


class Converse(OfModel[Repetition]):
    origin: ModelStage

    kind = "repetition"
    result_type = Repetition

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the tokenizer, whatever the model is.

    def estimate(self, costs: Costs) -> Needs:
        weights = self.model.weights
        return Needs(costs.reading_bytes(weights), 0, costs.opening_s(weights) + costs.decode_s(weights, _TOKENS))

    def run(self, job: Job) -> Repetition:
        from pipelines.measure import repetition

        return repetition.converse(job.open(self.model), job.open(self.origin))

    def enter(self, found: Repetition, result: Result, record: Record) -> None:
        result.repetition = found


def _stages(subject: Subject) -> list[Converse]:
    return [Converse(**subject.fields("Conversation"), origin=subject.origin.model)]


MEASURE = Measure(_stages, "repetition", "Repetition check")
