"""What each measurement suggests about a variant, short of a proof."""

from dataclasses import dataclass
from typing import Literal

from pipelines.judge import verdicts
from pipelines.record import Interval, Record, Result, Sample

# Within its limit; seemingly so, on too little; seemingly beyond it; or at chance, and telling nothing.
Standing = Literal["fine", "unsure", "beyond", "silent"]


@dataclass(frozen=True)
class Finding:
    topic: Sample | Literal["repetition"]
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


def of(record: Record, variant: Result) -> list[Finding]:
    found = [_of_questions(record, variant, sample) for sample in verdicts.SCORES]
    found += [_of_speech(record, variant), _of_drift(record, variant), _of_repetition(variant)]
    return [finding for finding in found if finding]


def against(record: Record, variant: Result) -> list[Finding]:
    """What speaks against shipping it. Drift only stands in for a score, so it can't overrule a score's proof."""
    verdict = variant.verdict
    is_proven_by_score = bool(verdict and verdict.outcome == "within" and verdict.basis != "drift")
    beyond = [finding for finding in of(record, variant) if finding.standing == "beyond"]
    return [finding for finding in beyond if finding.topic != "drift" or not is_proven_by_score]
