"""A set of multiple-choice questions, and the seeded sample of it."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple


class Question(NamedTuple):
    subject: str
    question: str
    choices: list[str]
    answer: int

    def lettered(self) -> str:
        """As lm-eval's MMLU task words it."""
        return "\n".join([self.question.strip(), *map("{}. {}".format, ascii_uppercase, self.choices), "Answer:"])


@dataclass(frozen=True)
class QuestionSet:
    test: list[Question]
    dev: list[Question]  # Worked examples for few-shot prompts.

    def dumps(self) -> str:
        return json.dumps({"test": self.test, "dev": self.dev})

    @classmethod
    def load(cls, path: Path) -> "QuestionSet":
        splits = json.loads(path.read_text(encoding="utf-8"))
        return cls(*([Question(*fields) for fields in splits[name]] for name in ("test", "dev")))

    def sample(self, count: int | None, seed: int, subjects: Sequence[str] = ()) -> list[Question]:
        """The first `count` of an order in which every beginning is proportional to subject size.

        Each subject is shuffled and spread evenly from 0 to 1, so a larger sample contains a smaller one.
        """

        def luck(*parts: object) -> int:
            return int.from_bytes(hashlib.sha256(json.dumps([seed, *parts]).encode()).digest()[:6])

        pool = [question for question in self.test if not subjects or question.subject in subjects]
        sizes, taken = Counter(question.subject for question in pool), Counter[str]()
        # A random start per subject gives a small subject its fair chance in a small sample.
        starts = {subject: luck(subject) / 2**48 for subject in sizes}
        placed = []
        for question in sorted(pool, key=luck):
            placed.append(((taken[question.subject] + starts[question.subject]) / sizes[question.subject], question))
            taken[question.subject] += 1
        return [question for _, question in sorted(placed)][:count]
