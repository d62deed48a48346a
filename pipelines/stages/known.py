"""What a run has found out so far. Nothing is ever taken out of it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from pipelines.stages.base import Stage


class Spent(BaseModel):
    counts_as: Literal["build", "check"] | None
    seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class Fact:
    result: Any  # Of the stage's own result type.
    content: str = ""  # Names the bytes that the stage wrote,
    subject_content: str | None = None  # and those of the model that it ran.
    spent: dict[str, Spent] = field(default_factory=dict)  # By key: the stage, and all that it was made from.


@dataclass(frozen=True)
class Known:
    facts: dict[str, Fact] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # A resume starts without them.

    def learn(self, stage: Stage[Any], fact: Fact) -> "Known":
        return Known(self.facts | {stage.key: fact}, self.failures)

    def fail(self, stage: Stage[Any], message: str) -> "Known":
        return Known(self.facts, self.failures | {stage.key: f"{stage.label}: {message}"})

    def get(self, stage: Stage[Any]) -> Fact | None:
        """What is known of a model says nothing of one that was built again and came out different."""
        fact = self.facts.get(stage.key)
        model = self.facts.get(stage.subject.key) if stage.subject else None
        return None if fact and model and model.content != fact.subject_content else fact

    def problem(self, stage: Stage[Any]) -> str | None:
        """Why the stage can't be run, or why its result rules the model out."""
        if fact := self.get(stage):
            return stage.objection(fact.result)
        return self.failures.get(stage.key) or next(filter(None, map(self.problem, stage.inputs)), None)

    def missing(self, goals: list[Stage[Any]]) -> list[Stage[Any]]:
        """What has to run for `goals`, inputs first. What a finished stage was made from is not needed."""
        found: dict[Stage[Any], None] = {}
        for goal in goals:
            if not self.get(goal) and goal not in found:
                found |= dict.fromkeys([*self.missing(goal.inputs), goal])
        return list(found)
