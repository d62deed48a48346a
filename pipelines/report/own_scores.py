"""Scores on the user's examples and lm-eval tasks in one shape, and the sentences that go with them."""

from collections.abc import Sequence
from typing import NamedTuple

from pipelines.judge import own_tasks
from pipelines.record import Difference, Examples, Interval, Record, Result

_MOST_TASKS = 3  # Beside each other. A group of more is in the details.


class Score(NamedTuple):
    name: str
    data: str  # What it was measured on.
    metric: str
    value: float
    interval: Interval | None
    difference: Difference | None
    asked: int
    noun: str

    @property
    def phrase(self) -> str:
        """Its name within a sentence."""
        return self.name.lower() if self.noun == "examples" else self.name


def on_examples(result: Result) -> Score | None:
    """The figure that decides; or for prose, where drift does, the share of unchanged replies."""
    score = result.examples
    if not score:
        return None
    if score.basis == "exact_match" and score.exact_match is not None:
        figures = score.exact_match, score.interval, score.difference, score.references
        return Score("Exact match", score.source, "exact_match", *figures, "examples")
    return Score(
        "Same replies",
        score.source,
        "agreement",
        score.agreement,
        score.agreement_interval,
        score.difference,
        score.count,
        "examples",
    )


def of(result: Result) -> dict[str, Score]:
    tasks = [
        Score(
            f"{task.task} {task.metric}",
            task.task,
            task.metric,
            task.value,
            task.interval,
            task.difference,
            task.samples,
            "samples",
        )
        for task in own_tasks.headlines(result)
        if task.marks
    ]
    return {score.name: score for score in (on_examples(result), *tasks[:_MOST_TASKS]) if score}


def names(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in of(result)))


def _why(score: Examples) -> str:
    if score.basis == "exact_match":
        compared = "are JSON, compared as values" if score.form == "json" else "are short"
        return f"The references {compared}, so exact match decides."
    if not score.references:
        cause = "There are no reference replies"
    elif score.exact_match is None:
        cause = "The references are long prose, for which exact match means nothing"
    else:
        cause = f"The source matches too few references ({score.exact_match:.0%}) for exact match to rank builds"
    if score.basis == "agreement":
        return f"{cause}, so agreement with the source's replies decides: each changed reply counts as a loss."
    return f"{cause}. The source replies in prose, where other words may be as good, so drift decides, by --max-drift."


def protocol(record: Record) -> list[str]:
    found = []
    if score := next((result.examples for result in record.results if result.examples), None):
        pool, calibration = record.data["examples"].available, record.data.get("calibration")
        if calibration and calibration.is_private:
            split = f"seed {record.spec.seed} split {score.source} into {calibration.available:,} to calibrate on"
            split += f" and {pool:,} to judge on"
        else:
            split = (
                f"none of the {pool:,} in {score.source} was calibrated on, and seed {record.spec.seed} ordered them"
            )
        found.append(f"Examples: {split}. Replies are greedy, to the first {score.count:,} of those. {_why(score)}")
    if tasks := own_tasks.headlines(record.baseline):
        found.append(
            f"Other tasks: up to {record.spec.task_limit:,} samples of each of {len(tasks):,}, through lm-eval. "
            "Every build got the same samples."
        )
    return found


def cautions(record: Record) -> list[str]:
    found = []
    score = record.baseline.examples
    if score and score.basis != "exact_match" and score.exact_match is not None:
        found.append(
            f"The source matches only {score.exact_match:.0%} of the references in {score.source}, which is too few to "
            "rank builds by; check that the examples are worded as it was trained."
        )
    if score and score.basis == "drift" and "drift" not in record.spec.measure:
        found.append(f"The replies to {score.source} are prose, which only drift can judge; add it to --measure.")
    if score and score.shortened:
        found.append(
            f"{score.shortened:,} of the examples' prompts lost their beginning to the model's context length."
        )
    for variant in record.variants:
        if score and variant.examples and variant.examples.count < score.count:
            found.append(
                f"{variant.name}: it got only the first {variant.examples.count:,} of the baseline's {score.count:,} "
                "examples, so compare its change, which is paired, and not its score."
            )
    return found
