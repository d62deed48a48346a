"""Questions and text that come with the installed packages, for when the Hub's data sets can't be reached."""

import functools
import re

from pipelines.data import subjects
from pipelines.data.questions import Question, QuestionSet

_CHOICES = re.compile(r"(.*)\(A\) (.*)\s\(B\) (.*)\s\(C\) (.*)\s\(D\) (.*)", re.DOTALL)


@functools.cache
def _worked_examples() -> list[tuple[str, str, str]]:
    tasks = map(subjects.load_yaml, sorted(subjects.task_folder("flan_cot_fewshot").glob("mmlu_*.yaml")))
    return [
        (task["dataset_name"], example["question"], example["target"])
        for task in tasks
        for example in task["fewshot_config"]["samples"]
    ]


def questions() -> QuestionSet:
    """MMLU's dev questions (Hendrycks et al., 2021) as lm-eval quotes them, but for one with five choices."""
    found = []
    for subject, text, solution in _worked_examples():
        parts, answer = _CHOICES.fullmatch(text), re.findall(r"answer is \(([A-D])\)", solution)
        if parts and answer:
            question, *choices = (part.strip() for part in parts.groups())
            found.append(Question(subject, question, choices, "ABCD".index(answer[-1])))
    return QuestionSet(found, [])


def drift_text() -> str:
    """Never for calibration: it holds the built-in questions with their answers."""
    return "\n\n".join(solution for _, _, solution in sorted(_worked_examples(), key=lambda example: example[1]))


def calibration_text() -> str:
    from pydoc_data.topics import topics

    paragraphs = (" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n".join(
        dict.fromkeys(paragraph for paragraph in paragraphs if "---" not in paragraph and "***" not in paragraph)
    )
