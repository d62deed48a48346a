"""Whether each variant is proven good enough, and which of the proven ones to recommend."""

import math
from collections import Counter

from pipelines.judge import constraints, margins, own_tasks, statistics
from pipelines.measure import intervals
from pipelines.record import (
    Difference,
    Interval,
    Mmlu,
    Recommendation,
    Record,
    Repetition,
    Result,
    Sample,
    Speech,
    TaskScore,
    Verdict,
)

_MORE_REPEATS = 0.15
_LOOP_WORDS = 4
_HABIT, _VARIED = 0.95, 0.8  # Shares of the questions.
SCORES: tuple[Sample, ...] = ("mmlu", "cloze")


def _are_paired(variant: Mmlu | Speech, baseline: Mmlu | Speech) -> bool:
    """The variant's sample is the baseline's, or the start of it, and both were asked in the same way."""
    if variant.protocol == baseline.protocol:
        return True
    ours, theirs = (each.questions if isinstance(each, Mmlu) else each.clips for each in (variant, baseline))
    return bool(variant.sample) and variant.sample == baseline.sample and ours <= theirs


def difference(variant: Mmlu | None, baseline: Mmlu | None) -> Difference | None:
    if not variant or not baseline or not _are_paired(variant, baseline):
        return None
    rows = list(zip(baseline.chosen, variant.chosen, baseline.expected, strict=False))
    lost = sum(before == right != after for before, after, right in rows)
    gained = sum(after == right != before for before, after, right in rows)
    return statistics.paired(lost, gained, len(rows))


def at_chance(baseline: Mmlu | None) -> bool:
    return baseline is not None and (baseline.interval[0] <= baseline.chance or only_letter(baseline) is not None)


def only_letter(score: Mmlu) -> str | None:
    """The letter that it gives nearly always, though the right answers vary."""
    letter, count = Counter(score.chosen).most_common(1)[0]
    is_habit = count >= max(_HABIT * score.questions, 10) and score.expected.count(letter) < _VARIED * score.questions
    return letter if is_habit else None


def score_of(result: Result, sample: Sample) -> Mmlu | None:
    return result.cloze if sample == "cloze" else result.mmlu


def score_title(result: Result, sample: Sample) -> str:
    score = score_of(result, sample)
    return f"{score.source if score else 'Score'}{' (cloze)' if sample == 'cloze' else ''}"


def ranking(record: Record) -> Sample | None:
    """The way of asking questions at which the baseline is above chance, letters first."""
    scores = {sample: score_of(record.baseline, sample) for sample in SCORES}
    return next((sample for sample, score in scores.items() if score and not at_chance(score)), None)


def shown(record: Record) -> Sample:
    """The score that stands for the run."""
    return ranking(record) or ("mmlu" if record.baseline.mmlu else "cloze")


def signed(value: float, interval: Interval | None) -> str:
    """A difference in points, with its interval."""
    span = f" ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})" if interval else ""
    return f"{100 * value:+.1f}{span}"


def wer_difference(variant: Result, baseline: Result) -> tuple[float, Interval | None] | None:
    after, before = variant.speech, baseline.speech
    if not after or not before or not _are_paired(after, before):
        return None
    more = [ours - theirs for ours, theirs in zip(after.clip_errors, before.clip_errors, strict=False)]
    words = before.clip_words[: after.clips]
    return sum(more) / sum(words), intervals.ratio_interval(more, words)


def _as_looked_at(record: Record, value: float, interval: Interval | None, count: int) -> Interval | None:
    """A budget looks again and again, which the ordinary interval does not allow for."""
    if not interval or not record.spec.budget:
        return interval
    half = (interval[1] - value) * intervals.widening(count)
    return (value - half, value + half) if math.isfinite(half) else None


def _tested(
    change: Difference, total: int, left: int | None, points: float, title: str, unit: str
) -> tuple[statistics.Outcome, str, int | None]:
    """The outcome on `total` paired answers, its sentence, and how many more would settle it."""
    counts = (change.lost, change.gained, total, points / 100)
    outcome = statistics.decide(*counts)
    evidence = f"{title} changed by {signed(change.delta, change.interval)} points on {total:,} {unit}"
    if outcome == "within":
        return outcome, f"Within tolerance: it loses less than {points:g} points. {evidence}.", None
    if outcome == "worse":
        return outcome, f"Measurably worse: it loses more than {points:g} points. {evidence}.", None
    more = statistics.questions_to_decide(*counts)
    if more is None:
        outlook = f"The loss is too near the tolerance for more {unit} to settle it"
    else:
        is_short = left is not None and more > left
        outlook = f"About {more:,} more would settle it" + (f", but only {left:,} are left" if is_short else "")
    return outcome, f"Undecided against a tolerance of {points:g} points. {evidence}. {outlook}.", more


def on_questions(record: Record, variant: Result, sample: Sample) -> Verdict | None:
    score = score_of(variant, sample)
    if not score or not score.difference:
        return None
    left, title = record.data["questions"].available - score.questions, score_title(variant, sample)
    outcome, text, more = _tested(score.difference, score.questions, left, record.spec.max_loss, title, "questions")
    return Verdict(outcome=outcome, basis=sample, text=text, more_questions=more)


def on_examples(record: Record, variant: Result) -> Verdict | None:
    """Prose has no score, and is judged by drift."""
    score = variant.examples
    if not score or not score.difference:
        return on_drift(record, variant) if score and score.basis == "drift" else None
    (title, total), left = own_tasks.scored(score), record.data["examples"].available - score.count
    outcome, text, _ = _tested(score.difference, total, left, record.spec.max_loss, title, "examples")
    return Verdict(outcome=outcome, basis="examples", text=text)


def _on_task(record: Record, score: TaskScore) -> Verdict | None:
    if not score.difference:
        return None
    left, title = 0 if score.samples < record.spec.task_limit else None, f"{score.task}'s {score.metric}"
    outcome, text, _ = _tested(score.difference, len(score.marks), left, record.spec.max_loss, title, "samples")
    return Verdict(outcome=outcome, basis="tasks", text=text)


def on_tasks(variant: Result) -> Verdict | None:
    """The worst of the tasks' own."""
    judged = [score.verdict for score in own_tasks.headlines(variant) if score.verdict]
    return min(judged, key=lambda each: ("worse", "undecided", "within").index(each.outcome), default=None)


def _on_own_tasks(record: Record, variant: Result) -> Verdict | None:
    """What comes before the questions: the user's examples, a task that it is worse on, or tasks asked alone."""
    by_tasks = on_tasks(variant)
    do_tasks_decide = by_tasks and (by_tasks.outcome == "worse" or not record.spec.asks_questions)
    return on_examples(record, variant) or (by_tasks if do_tasks_decide else None)


def _against(interval: Interval | None, limit: float) -> tuple[statistics.Outcome, str]:
    if interval and interval[1] <= limit:
        return "within", "Within tolerance"
    if interval and interval[0] > limit:
        return "worse", "Measurably worse"
    return "undecided", "Undecided"


def on_drift(record: Record, variant: Result) -> Verdict | None:
    if not (drift := variant.drift):
        return None
    interval = _as_looked_at(record, drift.kl, drift.kl_interval, drift.windows)
    outcome, words = _against(interval, record.spec.max_drift)
    span = f" ({max(0.0, interval[0]):.2g} to {interval[1]:.2g})" if interval else ""
    text = f"{words}: it drifts by KL {drift.kl:.2g}{span}, against a limit of {record.spec.max_drift:g}."
    if outcome == "undecided":
        text += " More drift windows would settle it."
    return Verdict(outcome=outcome, basis="drift", text=text)


def on_speech(record: Record, variant: Result) -> Verdict | None:
    if not variant.speech or not (change := wer_difference(variant, record.baseline)):
        return None
    change = change[0], _as_looked_at(record, *change, variant.speech.clips)
    outcome, words = _against(change[1], record.spec.max_loss / 100)
    text = (
        f"{words}: word error rate changed by {signed(*change)} points, against a tolerance of "
        f"{record.spec.max_loss:g}."
    )
    if outcome == "undecided":
        text += " More clips would settle it."
    return Verdict(outcome=outcome, basis="wer", text=text)


def verdict(record: Record, variant: Result) -> Verdict | None:
    if own := _on_own_tasks(record, variant):
        return own
    if variant.mmlu and record.baseline.mmlu and not variant.mmlu.difference:
        return None  # They answered different samples, and drift is no stand-in for the score that was asked for.
    by_drift = on_drift(record, variant)
    # Where letters can't rank and drift can, a cloze score that joins them later doesn't reopen the case.
    sample = "mmlu" if variant.mmlu and (by_drift or not variant.cloze) else shown(record)
    by_questions = on_questions(record, variant, sample)
    if by_questions and at_chance(score_of(record.baseline, sample)):
        if by_drift and by_questions.outcome != "worse":
            return by_drift
        by_questions.text += " The baseline is at chance, so this says little about quality."
    return by_questions or by_drift or on_speech(record, variant)


def failing_the_gate(record: Record) -> dict[str, str]:
    """Variant -> why it is not proven within --max-loss. An undecided one fails too.

    Drift has no say, but on examples that are prose.
    """
    failing = {}
    for variant in record.variants:
        sample = shown(record) if variant.cloze else "mmlu"
        found = _on_own_tasks(record, variant) or on_questions(record, variant, sample) or on_speech(record, variant)
        if not found or found.outcome != "within":
            failing[variant.name] = found.text if found else "It has no score."
    return failing


def repeats_more(variant: Repetition, baseline: Repetition) -> bool:
    """Small models repeat themselves unquantized too, so only what goes beyond the baseline counts."""
    repeats = [max(turn.repeated_4grams for turn in side.turns) for side in (variant, baseline)]
    runs = [max(turn.longest_word_run for turn in side.turns) for side in (variant, baseline)]
    return repeats[0] > repeats[1] + _MORE_REPEATS or runs[0] > max(runs[1], _LOOP_WORDS - 1)


def rate(result: Result) -> float | None:
    """Decode tokens per second, or RTFx."""
    return result.speed.decode_tokens_per_s if result.speed else result.speech.rtfx if result.speech else None


def _recommend(record: Record) -> Recommendation | None:
    judged = [variant for variant in record.variants if variant.status == "done" and variant.verdict]
    if not judged:
        return None
    within = [variant for variant in judged if variant.verdict and variant.verdict.outcome == "within"]
    sound = [variant for variant in within if not (variant.repetition and variant.repetition.worse_than_baseline)]
    if not sound:
        if within:
            return Recommendation(
                variant=None, reason="What is within tolerance repeats itself more than the baseline does."
            )
        if any(variant.verdict and variant.verdict.outcome == "undecided" for variant in judged):
            return Recommendation(
                variant=None, reason="No variant is proven within tolerance yet; measure more, or widen it."
            )
        return Recommendation(variant=None, reason="Every variant is measurably worse; try more bits, or calibration.")
    if not (sound := [variant for variant in sound if constraints.excess(record, variant) <= 1]):
        return Recommendation(variant=None, reason="What is within tolerance breaks the limit on memory or speed.")
    timed = [variant for variant in sound if rate(variant)]
    if record.spec.prefer == "fastest" and timed:
        best, quality = max(timed, key=lambda variant: rate(variant) or 0), "fastest"
    else:
        best, quality = min(sound, key=lambda variant: variant.size_bytes or 0), "smallest"
    among = f"the {quality} of the {len(sound)} variants" if len(sound) > 1 else "the only variant"
    assert best.verdict is not None
    return Recommendation(
        variant=best.name, reason=f"{best.name} is {among} proven within tolerance. {best.verdict.text}"
    )


def judge(record: Record) -> None:
    """Fill in everything that compares a variant with the baseline."""
    baseline = record.baseline
    for variant in record.variants:
        for ours, theirs in ((variant.mmlu, baseline.mmlu), (variant.cloze, baseline.cloze)):
            if ours and theirs and not ours.difference and _are_paired(ours, theirs):
                ours.difference = difference(ours, theirs)
                ours.estimate = margins.estimate(margins.of(ours), margins.of(theirs))
        if variant.examples:
            variant.examples.difference = own_tasks.example_difference(variant.examples, baseline.examples)
        for task in variant.tasks:
            task.difference = own_tasks.task_difference(task, baseline)
            task.verdict = _on_task(record, task)
        if variant.repetition and baseline.repetition:
            variant.repetition.worse_than_baseline = repeats_more(variant.repetition, baseline.repetition)
        variant.verdict = verdict(record, variant) if variant.status == "done" else None
    record.recommendation = _recommend(record)
    if record.gate:
        record.gate.failing = failing_the_gate(record)
