"""How much more measuring would prove a variant, and how long that takes at the pace that its run has shown."""

import math
from typing import NamedTuple

from pipelines.judge import own_tasks, statistics, verdicts
from pipelines.measure import intervals
from pipelines.record import Record, Result, Sample

UNITS: dict[Sample, str] = {
    "mmlu": "questions",
    "cloze": "questions",
    "examples": "examples",
    "drift": "windows",
    "wer": "clips",
}
_MOST_WINDOWS = 256
_LIBRISPEECH_CLIPS = 2620
_STARTING_S = 2.0


class Proof(NamedTuple):
    sample: Sample
    size: int
    is_available: bool
    seconds: float


def measured(result: Result, sample: Sample) -> tuple[int, float]:
    """The size of its sample, and the seconds that measuring it took."""
    if sample == "drift":
        return (result.drift.windows, result.drift.seconds) if result.drift else (0, 0.0)
    if sample == "wer":
        return (result.speech.clips, result.speech.seconds) if result.speech else (0, 0.0)
    if sample == "examples":
        return (result.examples.count, result.examples.seconds) if result.examples else (0, 0.0)
    score = verdicts.score_of(result, sample)
    return (score.questions, score.seconds) if score else (0, 0.0)


def available(record: Record, sample: Sample) -> int:
    if sample == "wer":
        return record.data["audio"].available or _LIBRISPEECH_CLIPS
    if sample != "drift":
        return record.data["examples" if sample == "examples" else "questions"].available
    found, _ = measured(record.baseline, sample)
    has_run_out = found < record.sizes(sample, None)[-1]
    return found if has_run_out else _MOST_WINDOWS


def seconds(record: Record, sample: Sample, size: int, variants: list[Result]) -> float:
    """To bring these and the baseline to `size`. Windows and clips are measured afresh; the rest is added to."""
    total = 0.0
    for result in (record.baseline, *variants):
        done, spent = measured(result, sample)
        if size > done:
            count, spent = (done, spent) if done or sample != "cloze" else measured(result, "mmlu")
            todo = size if sample in {"drift", "wer"} else size - done
            total += _STARTING_S + (result.speed.load_s if result.speed else 0) + todo * spent / max(count, 1)
    return total


def _questions(record: Record, variant: Result, sample: Sample) -> int | None:
    score = verdicts.score_of(variant, sample)
    if not score or not score.difference:
        return None
    counted = score.difference
    delta = (score.estimate or counted).delta
    return statistics.questions_to_prove(
        counted.lost, counted.gained, score.questions, delta, record.spec.max_loss / 100
    )


def _examples(record: Record, variant: Result) -> int | None:
    score = variant.examples
    if not score or not (change := score.difference):
        return None
    _, total = own_tasks.scored(score)
    size = statistics.questions_to_prove(change.lost, change.gained, total, change.delta, record.spec.max_loss / 100)
    return size and math.ceil(size * score.count / total)  # Some may have no reference.


def _windows(record: Record, variant: Result) -> int | None:
    drift = variant.drift
    if not drift or not drift.kl_interval or not drift.windows:
        return None
    for size in (drift.windows << step for step in range(1, 12)):
        half = (drift.kl_interval[1] - drift.kl) * math.sqrt(drift.windows / size) * intervals.widening(size)
        if drift.kl + half <= record.spec.max_drift:
            return size
    return None


def _clips(record: Record, variant: Result) -> int | None:
    ours, theirs = variant.speech, record.baseline.speech
    if not ours or not theirs:
        return None
    more = [a - b for a, b in zip(ours.clip_errors, theirs.clip_errors, strict=False)]
    for times in (1 << step for step in range(1, 10)):
        low, high = intervals.ratio_interval(more * times, theirs.clip_words[: ours.clips] * times) or (-1, 1)
        if (low + high) / 2 + (high - low) / 2 * intervals.widening(ours.clips * times) <= record.spec.max_loss / 100:
            return ours.clips * times
    return None


def proof(record: Record, variant: Result) -> Proof | None:
    """None unless it is undecided, and seems far enough within the tolerance for more to prove it."""
    if not variant.verdict or variant.verdict.outcome != "undecided":
        return None
    sample = variant.verdict.basis
    if sample == "tasks":  # A budget can't enlarge them.
        return None
    if sample in verdicts.SCORES:
        size = _questions(record, variant, sample)
    elif sample == "examples":
        size = _examples(record, variant)
    else:
        size = _windows(record, variant) if sample == "drift" else _clips(record, variant)
    if not size:
        return None
    return Proof(sample, size, size <= available(record, sample), seconds(record, sample, size, [variant]))
