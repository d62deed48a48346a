"""Whether each variant is good enough, and which one to ship."""

from pipelines.judge import statistics
from pipelines.measure import intervals
from pipelines.record import Difference, Interval, Mmlu, Recommendation, Record, Repetition, Result, Verdict

_MORE_REPEATS = 0.15
_LOOP_WORDS = 4


def difference(variant: Mmlu | None, baseline: Mmlu | None) -> Difference | None:
    """None unless both answered the same questions in the same way."""
    if not variant or not baseline or variant.protocol != baseline.protocol:
        return None
    rows = list(zip(baseline.chosen, variant.chosen, baseline.expected, strict=True))
    lost = sum(before == right != after for before, after, right in rows)
    gained = sum(after == right != before for before, after, right in rows)
    return statistics.paired(lost, gained, len(rows))


def at_chance(baseline: Mmlu | None) -> bool:
    return baseline is not None and baseline.interval[0] <= baseline.chance


def signed(value: float, interval: Interval | None) -> str:
    """A difference in points, with its interval."""
    span = f" ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})" if interval else ""
    return f"{100 * value:+.1f}{span}"


def wer_difference(variant: Result, baseline: Result) -> tuple[float, Interval | None] | None:
    after, before = variant.speech, baseline.speech
    if not after or not before or after.protocol != before.protocol:
        return None
    more = [ours - theirs for ours, theirs in zip(after.clip_errors, before.clip_errors, strict=True)]
    return after.wer - before.wer, intervals.ratio_interval(more, before.clip_words)


def on_questions(record: Record, variant: Result) -> Verdict | None:
    score, points = variant.mmlu, record.spec.max_loss
    if not score or not score.difference:
        return None
    change = score.difference
    counts = (change.lost, change.gained, score.questions, points / 100)
    outcome, more = statistics.decide(*counts), None
    evidence = (
        f"{score.source} changed by {signed(change.delta, change.interval)} points on {score.questions:,} questions"
    )
    if outcome == "within":
        text = f"Within tolerance: it loses less than {points:g} points. {evidence}."
    elif outcome == "worse":
        text = f"Measurably worse: it loses more than {points:g} points. {evidence}."
    else:
        more, left = statistics.questions_to_decide(*counts), record.data["questions"].available - score.questions
        if more is None:
            outlook = "The loss is too near the tolerance for more questions to settle it"
        else:
            outlook = f"About {more:,} more would settle it" + (f", but only {left:,} are left" if more > left else "")
        text = f"Undecided against a tolerance of {points:g} points. {evidence}. {outlook}."
    return Verdict(outcome=outcome, basis="mmlu", text=text, more_questions=more)


def _against(interval: Interval | None, limit: float) -> tuple[statistics.Outcome, str]:
    if interval and interval[1] <= limit:
        return "within", "Within tolerance"
    if interval and interval[0] > limit:
        return "worse", "Measurably worse"
    return "undecided", "Undecided"


def on_drift(record: Record, variant: Result) -> Verdict | None:
    if not (drift := variant.drift):
        return None
    outcome, words = _against(drift.kl_interval, record.spec.max_drift)
    span = " ({:.2g} to {:.2g})".format(*drift.kl_interval) if drift.kl_interval else ""
    text = f"{words}: it drifts by KL {drift.kl:.2g}{span}, against a limit of {record.spec.max_drift:g}."
    if outcome == "undecided":
        text += " More drift windows would settle it."
    return Verdict(outcome=outcome, basis="drift", text=text)


def on_speech(record: Record, variant: Result) -> Verdict | None:
    if not (change := wer_difference(variant, record.baseline)):
        return None
    outcome, words = _against(change[1], record.spec.max_loss / 100)
    text = (
        f"{words}: word error rate changed by {signed(*change)} points, against a tolerance of "
        f"{record.spec.max_loss:g}."
    )
    if outcome == "undecided":
        text += " More clips would settle it."
    return Verdict(outcome=outcome, basis="wer", text=text)


def verdict(record: Record, variant: Result) -> Verdict | None:
    if variant.mmlu and record.baseline.mmlu and not variant.mmlu.difference:
        return None  # They answered different samples, and drift is no stand-in for the score that was asked for.
    by_questions, by_drift = on_questions(record, variant), on_drift(record, variant)
    if by_questions and at_chance(record.baseline.mmlu):
        if by_drift and by_questions.outcome != "worse":
            return by_drift
        by_questions.text += " The baseline is at chance, so this says little about quality."
    return by_questions or by_drift or on_speech(record, variant)


def failing_the_gate(record: Record) -> dict[str, str]:
    """Variant -> why it is not proven within --max-loss. An undecided one fails too, and drift has no say."""
    failing = {}
    for variant in record.variants:
        found = on_questions(record, variant) or on_speech(record, variant)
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


def featured(record: Record) -> Result | None:
    """The recommended variant, or else the one that the user's preference would pick among those not ruled out."""
    done = [variant for variant in record.variants if variant.status == "done"]
    if record.recommendation and record.recommendation.variant:
        return next(variant for variant in done if variant.name == record.recommendation.variant)
    hopeful = [variant for variant in done if not variant.verdict or variant.verdict.outcome != "worse"] or done
    if record.spec.prefer == "fastest":
        return max(hopeful, key=lambda variant: rate(variant) or 0, default=None)
    return min(hopeful, key=lambda variant: variant.size_bytes or 0, default=None)


def judge(record: Record) -> None:
    """Fill in everything that compares a variant with the baseline."""
    baseline = record.baseline
    for variant in record.variants:
        if variant.mmlu and not variant.mmlu.difference:
            variant.mmlu.difference = difference(variant.mmlu, baseline.mmlu)
        if variant.repetition and baseline.repetition:
            variant.repetition.worse_than_baseline = repeats_more(variant.repetition, baseline.repetition)
        variant.verdict = verdict(record, variant) if variant.status == "done" else None
    record.recommendation = _recommend(record)
