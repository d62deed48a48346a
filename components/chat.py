"""One page's conversation with two variants. Every drawing is made from this, so a late reply can't undo a change."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Turn:
    question: str
    reply: str = ""
    note: str = ""
    role: str = "user"  # Whose the question is. An example may end with a tool's turn.


@dataclass
class Side:
    variant: str
    turns: list[Turn] = field(default_factory=list)
    status: str = ""
    opening: list[dict[str, str]] = field(default_factory=list)  # An example's turns before its last.

    def messages(self) -> list[dict[str, str]]:
        """For its model: the turns that were answered, then the last question."""
        *earlier, last = self.turns
        messages = list(self.opening)
        for turn in earlier:
            if turn.reply:
                messages += [
                    {"role": turn.role, "content": turn.question},
                    {"role": "assistant", "content": turn.reply},
                ]
        return [*messages, {"role": last.role, "content": last.question}]


@dataclass
class Chat:
    run: str | None = None
    sides: list[Side] = field(default_factory=list)
    asking: dict[str, Any] | None = None  # The question that is being answered. Replies to any other are dropped.
    answered: int = 0  # How many sides have finished with it.

    @property
    def variants(self) -> list[str]:
        return [side.variant for side in self.sides]

    def restart(self, run: str | None, variants: list[str]) -> None:
        self.run, self.sides, self.asking = run, [Side(variant) for variant in variants], None

    def ask(self, shown: str, question: dict[str, Any]) -> None:
        self.asking, self.answered = question, 0
        for side in self.sides:
            side.turns.append(Turn(shown))
            side.status = "Waiting for its turn, or loading…"

    def ask_example(self, prompt: list[dict[str, str]], question: dict[str, Any]) -> None:
        *opening, last = prompt
        self.ask(last["content"], question | {"is_example": True})
        for side in self.sides:
            side.opening, side.turns[-1].role = opening, last["role"]

    def stop(self, note: str) -> None:
        if self.asking is None:
            return
        self.asking = None
        for side in self.sides[self.answered :]:
            side.turns[-1].note, side.status = note, ""
