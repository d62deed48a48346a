"""A short conversation, to see whether a build falls into loops; or only its first reply, to show how a build talks."""

from pipelines.record import Record, Repetition, Result
from pipelines.stages import imports
from pipelines.stages.base import Job, ModelStage, OfModel
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Measure, Subject


class Converse(OfModel[Repetition]):
    origin: ModelStage
    turns: int
    reply_tokens: int

    kind = "repetition"
    result_type = Repetition

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the tokenizer, whatever the model is.

    def estimate(self, costs: Costs) -> Needs:
        weights, tokens = self.model.weights, self.turns * self.reply_tokens
        return Needs(costs.reading_bytes(weights), 0, costs.opening_s(weights) + costs.decode_s(weights, tokens))

    def run(self, job: Job) -> Repetition:
        from pipelines.measure import repetition

        return repetition.converse(job.open(self.model), job.open(self.origin), self.turns, self.reply_tokens)

    def enter(self, found: Repetition, result: Result, record: Record) -> None:
        result.reply = found.turns[0]
        if self.turns > 1:
            result.repetition = found


def _stages(subject: Subject) -> list[Converse]:
    return [Converse(**subject.fields("Conversation"), origin=subject.origin.model, turns=3, reply_tokens=96)]


def first_reply(subject: Subject) -> Converse:
    return Converse(**subject.fields("Reply"), origin=subject.origin.model, turns=1, reply_tokens=32)


MEASURE = Measure(_stages, "repetition", "Repetition check")
