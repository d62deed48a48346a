"""Multiple-choice questions through lm-eval's `mmlu` task: its prompts and its scoring, on our sample."""

import logging
from collections import defaultdict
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
from pipelines.measure.answers import Answers
from pipelines.measure.scorer import Scorer
from pipelines.runtime.model_folder import ModelFolder

_BATCH = 256  # Questions whose prompts and tokens are in memory at once.


def open_scorer(
    model: ModelFolder, source: ModelFolder, answers: Path, *, parallel: bool
) -> tuple[Scorer, dict[str, Any]]:
    """A scorer with the source's tokenizer, and what it runs on."""
    decoder = model.decoder(parallel=parallel)
    kept = Answers(answers / f"{decoder.stamp['ran_on']}.sqlite")
    return Scorer(decoder, source.tokenizer(), kept, source.stop_tokens()), decoder.stamp


def _task(subject: str, examples: list[Question], asked: list[Question], shots: int) -> Any:
    def table(questions: list[Question]) -> Any:
        # Without a fingerprint, datasets makes one by pickling, and imports torch to do so.
        rows = pa.Table.from_pylist([question._asdict() for question in questions])
        return datasets.Dataset(rows, fingerprint="questions")

    config = subjects.task_config(subject)
    if any(len(question.choices) != 4 for question in examples + asked):
        config["doc_to_text"] = lambda doc: Question(**doc).lettered()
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


def ask_with_progress(
    scorer: Scorer, questions: QuestionSet, asked: list[Question], shots: int, chat_template: bool
) -> list[int]:
    answered = count(1)
    scorer.on_answer = lambda: progress.reach(min(1.0, next(answered) / len(asked)))
    chosen = ask(scorer, questions, asked, shots, chat_template)
    print(f"Scored {len(asked)} questions with {scorer.computed} new passes through the model.")
    return chosen
