"""Pairing a variant with the baseline on the user's own examples, and on their lm-eval tasks."""

from pipelines.judge import statistics
from pipelines.record import Difference, Examples, Result, TaskScore


def paired(before: str, after: str) -> Difference:
    """From two models' marks on the same samples, as far as both go."""
    pairs = list(zip(before, after, strict=False))
    return statistics.paired(pairs.count(("1", "0")), pairs.count(("0", "1")), len(pairs))


def example_difference(ours: Examples, theirs: Examples | None) -> Difference | None:
    """None for prose. The variant's sample may be only the start of the baseline's."""
    if not theirs or ours.sample != theirs.sample or ours.count > theirs.count or ours.basis == "drift":
        return None
    if ours.basis == "exact_match":
        return paired(theirs.marks, ours.marks) if theirs.marks else None
    return statistics.paired(ours.changed, 0, ours.count)  # Without a right answer, every change is a loss.


def task_difference(ours: TaskScore, baseline: Result) -> Difference | None:
    for theirs in baseline.tasks:
        if ours.marks and theirs.marks and (ours.task, ours.metric) == (theirs.task, theirs.metric):
            return paired(theirs.marks, ours.marks) if ours.protocol == theirs.protocol else None
    return None


def scored(score: Examples) -> tuple[str, int]:
    """The name of the figure that is paired, and how many examples it is on."""
    if score.basis == "exact_match":
        return f"Exact match on {score.source}", score.references
    return f"Agreement with the source's replies to {score.source}", score.count


def headlines(result: Result) -> list[TaskScore]:
    """Each task's first figure that can be paired, or else its first."""
    found: dict[str, TaskScore] = {}
    for score in result.tasks:
        if score.task not in found or (score.marks and not found[score.task].marks):
            found[score.task] = score
    return list(found.values())
