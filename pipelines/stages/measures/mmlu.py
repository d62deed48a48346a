"""Multiple-choice questions, a slice of the sample at a time, so that a larger sample only adds stages."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pipelines.measure import tallies
from pipelines.record import Mmlu, Record, Result
from pipelines.stages import imports
from pipelines.stages.base import Job
from pipelines.stages.costs import Costs, Needs
from pipelines.stages.measures import Measure, Subject
from pipelines.stages.scoring import Scoring


class Score(Scoring[Mmlu]):
    questions: str  # The question set's fingerprint,
    source: str  # and its name.
    seed: int
    subjects: tuple[str, ...]
    start: int
    stop: int
    protocol: str  # Of the sample that ends with this slice.

    kind = "mmlu"
    result_type = Mmlu

    @property
    def preload(self) -> imports.Imports:
        return imports.LM_EVAL

    def estimate(self, costs: Costs) -> Needs:
        return self.needs_for(self.stop - self.start, costs)

    def run(self, job: Job) -> Mmlu:
        from pipelines.data.questions import QuestionSet
        from pipelines.measure import mmlu

        questions = QuestionSet.load(job.data(self.questions))
        asked = questions.sample(self.stop, self.seed, self.subjects)[self.start :]
        scorer, stamp = mmlu.open_scorer(job.open(self.model), job.open(self.origin), self.answers(job), parallel=True)
        chosen = mmlu.ask_with_progress(scorer, questions, asked, self.shots, self.chat_template)
        return Mmlu(
            **stamp | tallies.count(asked, chosen),
            seconds=scorer.seconds,
            source=self.source,
            shots=self.shots,
            chat_template=self.chat_template,
            protocol=self.protocol,
        )

    def enter(self, found: Mmlu, result: Result, record: Record) -> None:
        if not self.start:
            result.mmlu = found
        elif result.mmlu and result.mmlu.questions == self.start:
            result.mmlu = tallies.join(result.mmlu, found)


def _stages(subject: Subject) -> Iterator[Score]:
    record, spec = subject.record, subject.record.spec
    data = record.data["questions"]
    for start, stop in pairwise([0, *record.earlier_samples, record.asked]):
        asking: dict[str, Any] = {"seed": spec.seed, "subjects": tuple(sorted(spec.subjects)), "shots": spec.shots}
        yield Score(
            **subject.fields(f"{data.name}, {start + 1:,} to {stop:,}" if start else data.name) | asking,
            origin=subject.origin.model,
            chat_template=spec.chat_template,
            questions=data.fingerprint,
            source=data.name,
            start=start,
            stop=stop,
            protocol=subject.protocol("questions", questions=stop, chat_template=spec.chat_template, **asking),
        )


MEASURE = Measure(_stages, "mmlu", "MMLU or word error rate")
