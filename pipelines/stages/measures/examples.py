"""The user's own task: greedy replies to their examples, set against the baseline's and against the references."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

from pipelines.data import conversations
from pipelines.record import Examples, Lengths, Record, Result
from pipelines.stages import imports
from pipelines.stages.base import ASIDE, Job
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Measure, Subject
from pipelines.stages.scoring import Answering

_PROSE_TOKENS = 24 * 96  # What `measure.examples` has written by the time that it knows the replies for prose.
_SHORT_TOKENS = 60
_CHANGED = 0.2  # The share of short replies that are not as guessed, and so are written token by token.


class Reply(Answering[Examples]):
    examples: str  # The fingerprint of those to judge on,
    source: str  # and their file's name.
    count: int
    stops_at_prose: bool
    sample: str
    baseline: "Reply | None"
    lengths: Lengths = field(metadata=ASIDE)

    kind = "examples"
    result_type = Examples

    @property
    def preload(self) -> imports.Imports:
        return imports.TORCH  # For the tokenizer, whatever the model is.

    def estimate(self, costs: Costs) -> Needs:
        weights, (prompt, reply) = self.model.weights, self.lengths.tokens
        read, written = self.count * (prompt + reply), _CHANGED * self.count * reply
        if not 0 < reply < _SHORT_TOKENS:
            written = min(_PROSE_TOKENS, 96 * self.count) if self.stops_at_prose else 96 * self.count
            read = written / 96 * prompt
        seconds = costs.opening_s(weights) + costs.compute_s(read) + costs.decode_s(weights, self.count + written)
        return Needs(costs.reading_bytes(weights) + costs.logits_bytes, 0, seconds)

    def run(self, job: Job) -> Examples:
        from pipelines.measure import examples

        asked = conversations.exchanges(job.data(self.examples))[: self.count]
        model, answers = job.open(self.model), self.answers(job)
        if self.baseline:
            expected = job.folder(self.baseline)
            figures = examples.of_build(model, job.open(self.origin), asked, expected, answers, job.output)
        else:
            figures = examples.of_source(model, asked, answers, job.output, stops_at_prose=self.stops_at_prose)
        protocol = f"{self.sample}-{figures['count']}"
        return Examples(**figures, source=self.source, protocol=protocol, sample=self.sample, stage=self.key)

    def enter(self, found: Examples, result: Result, record: Record) -> None:
        result.examples = found.model_copy()  # Judging fills in its difference.


def _stages(subject: Subject) -> Iterator[Reply]:
    spec, data = subject.record.spec, subject.record.data.get("examples")
    if not data or not spec.examples:
        return
    sizes = subject.sizes("examples")
    asking: dict[str, Any] = {
        "origin": subject.origin.model,
        "examples": data.fingerprint,
        "source": data.name,
        "count": sizes[-1],
        "stops_at_prose": spec.example_count is None and len(sizes) == 1,
        "sample": subject.protocol("examples"),
        "lengths": data.lengths,
    }
    baseline = Reply(**subject.origin.fields("Examples") | asking, baseline=None)
    yield Reply(**subject.fields("Examples") | asking, baseline=baseline) if subject.baseline else baseline


MEASURE = Measure(_stages)
