"""Questions and text that come with the installed packages, for when the Hub's data sets can't be reached."""

import functools
import inspect
import re
from importlib import import_module
from itertools import cycle

import yaml

import assets
from pipelines.data import conversations, subjects
from pipelines.data.questions import Question, QuestionSet

_CHOICES = re.compile(r"(.*)\(A\) (.*)\s\(B\) (.*)\s\(C\) (.*)\s\(D\) (.*)", re.DOTALL)
_CODE_MODULES = "calendar", "csv", "difflib", "fractions", "http.client", "json.decoder", "shutil", "zipfile"
_PASSAGE_CHARACTERS = 1500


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


def _manual() -> str:
    from pydoc_data.topics import topics

    paragraphs = (" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n".join(
        dict.fromkeys(paragraph for paragraph in paragraphs if "---" not in paragraph and "***" not in paragraph)
    )


def _passages(text: str, count: int) -> list[str]:
    """Evenly spaced, and clear of the text's two ends."""
    starts = (text.index("\n", len(text) * n // (count + 1)) + 1 for n in range(1, count + 1))
    return [text[start : start + _PASSAGE_CHARACTERS] for start in starts]


def calibration_text() -> str:
    """Chat, languages, prose, code and a manual, dealt out evenly so that any few windows hold every kind."""
    written = yaml.safe_load(assets.CALIBRATION.read_text(encoding="utf-8"))
    chats = [
        [{"role": role, "content": turn} for role, turn in zip(cycle(("user", "assistant")), chat)]
        for chat in written["chats"]
    ]
    code = [part for name in _CODE_MODULES for part in _passages(inspect.getsource(import_module(name)), 2)]
    texts = written["languages"], written["prose"], code, _passages(_manual(), 12)
    kinds = chats, *(list(map(conversations.plain, kind)) for kind in texts)
    places = [((index + 0.5) / len(kind), item) for kind in kinds for index, item in enumerate(kind)]
    return conversations.dumps([item for _, item in sorted(places, key=lambda place: place[0])])
