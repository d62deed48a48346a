"""What each measurement suggests about a variant, short of a proof."""

from dataclasses import dataclass
from typing import Literal

from pipelines.judge import constraints, own_tasks, verdicts
from pipelines.record import Difference, Interval, Record, Result, Sample

# Within its limit; seemingly so, on too little; seemingly beyond it; or at chance, and telling nothing.
Standing = Literal["fine", "unsure", "beyond", "silent"]
LIMITS = ("memory", "speed")  # Topics that are not about quality.


@dataclass(frozen=True)
class Finding:
    topic: Sample | Literal["tasks", "repetition"] | constraints.Topic
    standing: Standing
    text: str  # A clause about the variant.


def standing(loss: float, worst: float | None, limit: float) -> Standing:
    """Fine takes a best guess within the limit, and an interval that rules out twice the limit."""
    if loss > limit:
        return "beyond"
    return "fine" if worst is not None and worst < 2 * limit else "unsure"


def _at_chance(delta: float, interval: Interval, limit: float) -> Standing:
    """Such a score can't speak for a variant, but a large or clear loss speaks against it."""
    return "beyond" if delta < -2 * limit or (delta < -limit and interval[1] < 0) else "silent"


def _of_questions(record: Record, variant: Result, sample: Sample) -> Finding | None:
    score, verdict = verdicts.score_of(variant, sample), verdicts.on_questions(record, variant, sample)
    if not score or not score.difference or not verdict:
        return None
    counted, limit = score.difference, record.spec.max_loss / 100
    best = score.estimate if score.estimate and verdict.outcome == "undecided" else counted
    found: Standing
    if verdict.outcome == "worse" or counted.interval[1] < -limit:
        found, best = "beyond", counted
    elif verdicts.at_chance(verdicts.score_of(record.baseline, sample)):
        found = _at_chance(best.delta, best.interval, limit)
    else:
        found = "fine" if verdict.outcome == "within" else standing(-best.delta, -best.interval[0], limit)
    verb = "changed by" if best is counted else "is estimated to change by"
    text = (
        f"{verdicts.score_title(variant, sample)} {verb} {verdicts.signed(best.delta, best.interval)} points on "
        f"{score.questions:,} questions, against a tolerance of {record.spec.max_loss:g}"
    )
    return Finding(sample, found, text)


def _counted(record: Record, change: Difference, outcome: str) -> Standing:
    if outcome == "undecided":
        return standing(-change.delta, -change.interval[0], record.spec.max_loss / 100)
    return "fine" if outcome == "within" else "beyond"


def _clause(record: Record, title: str, change: Difference, amount: str) -> str:
    figure = verdicts.signed(change.delta, change.interval)
    return f"{title} changed by {figure} points on {amount}, against a tolerance of {record.spec.max_loss:g}"


def _of_examples(record: Record, variant: Result) -> Finding | None:
    score, verdict = variant.examples, verdicts.on_examples(record, variant)
    if not score or not score.difference or not verdict:
        return None
    title, total = own_tasks.scored(score)
    text = _clause(record, title[0].lower() + title[1:], score.difference, f"{total:,} examples")
    return Finding("examples", _counted(record, score.difference, verdict.outcome), text)


def _of_tasks(record: Record, variant: Result) -> list[Finding]:
    """Beside questions, only a clear loss counts: of a dozen tasks' small samples, one always looks bad."""
    found = []
    for score in own_tasks.headlines(variant):
        if not score.difference or not score.verdict:
            continue
        stands = _counted(record, score.difference, score.verdict.outcome)
        is_clear = score.verdict.outcome == "worse" or score.difference.interval[1] < -record.spec.max_loss / 100
        text = _clause(record, f"{score.task}'s {score.metric}", score.difference, f"{score.samples:,} samples")
        found.append(Finding("tasks", stands if is_clear or not record.spec.asks_questions else "silent", text))
    return found


def _of_drift(record: Record, variant: Result) -> Finding | None:
    if not (drift := variant.drift):
        return None
    worst = drift.kl_interval[1] if drift.kl_interval else None
    text = f"it drifts by KL {drift.kl:.2g}, against a limit of {record.spec.max_drift:g}"
    return Finding("drift", standing(drift.kl, worst, record.spec.max_drift), text)


def _of_speech(record: Record, variant: Result) -> Finding | None:
    ours, theirs = variant.speech, record.baseline.speech
    if not ours or not theirs or not (change := verdicts.wer_difference(variant, record.baseline)):
        return None
    if ours.clip_digests and ours.clip_digests == theirs.clip_digests[: ours.clips]:
        return Finding("wer", "fine", f"it transcribes every clip ({ours.clips:,}) exactly as the source does")
    if ours.clips > 1 and ours.clip_errors == theirs.clip_errors[: ours.clips]:
        return Finding("wer", "fine", f"it makes as many errors as the source on every clip ({ours.clips:,})")
    more, interval = change
    text = (
        f"word error rate changed by {verdicts.signed(*change)} points, against a tolerance of {record.spec.max_loss:g}"
    )
    return Finding("wer", standing(more, interval[1] if interval else None, record.spec.max_loss / 100), text)


def _of_repetition(variant: Result) -> Finding | None:
    if variant.repetition and variant.repetition.worse_than_baseline:
        return Finding("repetition", "beyond", "it repeats itself more than the source does")
    return None


def _of_constraints(record: Record, variant: Result) -> list[Finding]:
    return [
        Finding(each.topic, "unsure" if each.excess is None else "beyond" if each.excess > 1 else "fine", each.text)
        for each in constraints.of(record, variant)
    ]


def _all(record: Record, variant: Result) -> list[Finding]:
    found = [_of_examples(record, variant), *(_of_questions(record, variant, sample) for sample in verdicts.SCORES)]
    found += [*_of_tasks(record, variant), _of_speech(record, variant), _of_drift(record, variant)]
    return [finding for finding in (*found, _of_repetition(variant), *_of_constraints(record, variant)) if finding]


def of(record: Record, variant: Result) -> list[Finding]:
    """Those that have a say. Beside the user's own examples, no other measure of quality has."""
    own = verdicts.on_examples(record, variant)
    found = _all(record, variant)
    return [finding for finding in found if finding.topic in {own.basis, "repetition", *LIMITS}] if own else found


def overruled(record: Record, variant: Result) -> list[Finding]:
    """What would speak against it, but for the examples."""
    heard = of(record, variant)
    return [finding for finding in _all(record, variant) if finding.standing == "beyond" and finding not in heard]


def against(record: Record, variant: Result) -> list[Finding]:
    """What speaks against shipping it. Drift only stands in for a score, so it can't overrule a score's proof."""
    verdict = variant.verdict
    is_proven_by_score = bool(verdict and verdict.outcome == "within" and verdict.basis != "drift")
    beyond = [finding for finding in of(record, variant) if finding.standing == "beyond"]
    return [finding for finding in beyond if finding.topic != "drift" or not is_proven_by_score]
