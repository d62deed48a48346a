"""Multiple-choice questions through lm-eval's `mmlu` task: its prompts and its scoring, on our sample."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from lm_eval.api.task import ConfigurableTask

from pipelines import progress
from pipelines.data import subjects
from pipelines.data.questions import Question, QuestionSet
from pipelines.job import Job
from pipelines.measure import intervals
from pipelines.measure.answers import Answers
from pipelines.measure.scorer import Scorer
from pipelines.record import Tally
from pipelines.runtime import models
from pipelines.runtime.tokenizer import load_tokenizer, stop_tokens

_BATCH = 256  # Questions whose prompts and tokens are in memory at once.


def open_scorer(job: Job, *, parallel: bool) -> tuple[Scorer, dict[str, str]]:
    """Every build reads the source's tokens; the checks have shown that its own tokenizer agrees."""
    remote, source = job.trust_remote_code, job.model("source")
    decoder = models.open_decoder(job.model(), job.scratch, trust_remote_code=remote, parallel=parallel)
    answers = Answers(job.inputs["answers"] / f"{decoder.stamp['ran_on']}.sqlite")
    tokenizer = load_tokenizer(source, trust_remote_code=remote)
    return Scorer(decoder, tokenizer, answers, stop_tokens(source, trust_remote_code=remote)), decoder.stamp


def _task(subject: str, examples: list[Question], asked: list[Question], shots: int) -> Any:
    def table(questions: list[Question]) -> Any:
        # Without a fingerprint, datasets makes one by pickling, and imports torch to do so.
        rows = pa.Table.from_pylist([question._asdict() for question in questions])
        return datasets.Dataset(rows, fingerprint="questions")

    config = subjects.task_config(subject)
    if any(len(question.choices) != 4 for question in examples + asked):
        config["doc_to_text"] = lambda doc: "\n".join(
            [doc["question"].strip(), *map("{}. {}".format, ascii_uppercase, doc["choices"]), "Answer:"]
        )
        config["doc_to_choice"] = lambda doc: list(ascii_uppercase[: len(doc["choices"])])
    splits = {"test": table(asked), "dev": table(examples or asked)}
    return ConfigurableTask(config=config | {"num_fewshot": shots, "custom_dataset": lambda **_: splits})


def ask(model: Any, questions: QuestionSet, asked: list[Question], shots: int, chat_template: bool) -> list[int]:
    """The choice that any lm-eval `model` makes for each of `asked`."""
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    by_subject = defaultdict(list)
    for index, question in enumerate(asked):
        by_subject[question.subject].append(index)
    chosen = [0] * len(asked)
    waiting: list[tuple[int, list[Any]]] = []

    def score() -> None:
        scores = iter(model.loglikelihood([request for _, group in waiting for request in group], disable_tqdm=True))
        for index, group in waiting:
            chosen[index] = int(np.argmax([next(scores)[0] for _ in group]))
        waiting.clear()

    chat = {"apply_chat_template": chat_template, "chat_template": model.apply_chat_template if chat_template else None}
    for subject, indices in by_subject.items():
        examples = [question for question in questions.dev if question.subject == subject]
        task = _task(subject, examples, [asked[index] for index in indices], shots)
        for index, doc in zip(indices, task.test_docs(), strict=True):
            context = task.fewshot_context(doc, num_fewshot=shots, fewshot_as_multiturn=chat_template, **chat)
            waiting.append((index, task.construct_requests(doc=doc, ctx=context, **chat)))
            if len(waiting) == _BATCH:
                score()
    score()
    return chosen


def _tallies(pairs: Iterable[tuple[str | None, bool]]) -> dict[str, Any]:
    found: dict[str, Tally] = defaultdict(lambda: Tally(questions=0, correct=0))
    for name, right in pairs:
        if name:
            found[name].questions += 1
            found[name].correct += right
    return {name: found[name].model_dump() for name in sorted(found)}


def run(job: Job) -> dict[str, Any]:
    options = job.options
    questions = QuestionSet.load(Path(job.inputs["questions"]))
    asked = questions.sample(options["questions"], options["seed"], options["subjects"])
    scorer, stamp = open_scorer(job, parallel=True)
    answered = count(1)
    scorer.on_answer = lambda: progress.reach(min(1.0, next(answered) / len(asked)))
    chosen = ask(scorer, questions, asked, options["shots"], options["chat_template"])
    print(f"Scored {len(asked)} questions with {scorer.computed} new passes through the model.")

    right = [choice == question.answer for choice, question in zip(chosen, asked, strict=True)]
    names = [question.subject for question in asked]
    return stamp | {
        "questions": len(asked),
        "correct": sum(right),
        "accuracy": sum(right) / len(asked),
        "interval": intervals.wilson(sum(right), len(asked)),
        "chance": float(np.mean([1 / len(question.choices) for question in asked])),
        "seconds": scorer.seconds,
        "subjects": _tallies(zip(names, right, strict=True)),
        "categories": _tallies(zip(map(subjects.category, names), right, strict=True)),
        "source": options["source"],
        "shots": options["shots"],
        "chat_template": options["chat_template"],
        "protocol": options["protocol"],
        "chosen": "".join(ascii_uppercase[choice] for choice in chosen),
        "expected": "".join(ascii_uppercase[question.answer] for question in asked),
    }
