"""Other lm-eval tasks. Their data is not ours to fingerprint, so a score is kept only for its own run."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel

from pipelines.record import Record, Result, TaskScore
from pipelines.stages import imports
from pipelines.stages.base import Job
from pipelines.stages.costs import IMPORT_S, Costs, Needs
from pipelines.stages.measures import Measure, Subject
from pipelines.stages.scoring import Scoring


class TaskScores(BaseModel):
    scores: list[TaskScore]


class RunTasks(Scoring[TaskScores]):
    run_id: str
    tasks: tuple[str, ...]
    limit: int
    task_path: str | None

    kind = "tasks"
    result_type = TaskScores
    online = True

    @property
    def preload(self) -> imports.Imports:
        return imports.NONE  # The others have the Hub's client imported, and offline.

    def estimate(self, costs: Costs) -> Needs:
        needs = self.needs_for(2 * self.limit * len(self.tasks), costs)
        return replace(needs, seconds=needs.seconds + IMPORT_S)

    def run(self, job: Job) -> TaskScores:
        from pipelines.measure import mmlu, tasks

        scorer = mmlu.open_scorer(job.open(self.model), job.open(self.origin), self.answers(job))
        scores = tasks.evaluate(
            scorer,
            self.tasks,
            limit=self.limit,
            shots=self.shots,
            chat_template=self.chat_template,
            path=self.task_path,
        )
        return TaskScores(scores=[TaskScore.model_validate(scorer.stamp | score) for score in scores])

    def enter(self, found: TaskScores, result: Result, record: Record) -> None:
        result.tasks = [score.model_copy() for score in found.scores]  # Judging fills in their verdicts.


def _stages(subject: Subject) -> Iterator[RunTasks]:
    spec = subject.record.spec
    if spec.tasks:
        yield RunTasks(
            **subject.fields("Tasks"),
            origin=subject.origin.model,
            shots=spec.shots,
            chat_template=spec.chat_template,
            run_id=subject.record.id,
            tasks=spec.tasks,
            limit=spec.task_limit,
            task_path=spec.task_path,
        )


MEASURE = Measure(_stages)
