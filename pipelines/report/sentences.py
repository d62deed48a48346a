"""What a record says, in sentences: the answer, its claims, the cautions and the protocol."""

from typing import NamedTuple

from pipelines.judge import verdicts
from pipelines.record import TIMED_IN_BF16, Interval, Record, Result
from pipelines.report import format

BASELINE = "baseline"


class Claim(NamedTuple):
    """How a variant compares with the baseline."""

    figure: str
    detail: str  # What it is a figure of.
    is_sampled: bool = False  # Then the figure misleads without the interval in its detail.

    def __str__(self) -> str:
        return f"{self.figure} ({self.detail})" if self.is_sampled else self.figure


def label(record: Record, result: Result) -> str:
    return BASELINE if result is record.baseline else result.name


def same_machine(first: Result, second: Result) -> bool:
    timings = [result.speed or result.speech for result in (first, second)]
    return len({(timing.ran_on, timing.hardware) if timing else None for timing in timings}) == 1


def _peer(baseline: Result) -> str:
    """What speeds are compared with. A checkpoint is seldom timed in the precision that it is stored in."""
    if baseline.backend != "pytorch":
        return "the baseline"
    return f"eager {'bf16' if TIMED_IN_BF16 in baseline.notes else 'fp32'} PyTorch"


def _interval(interval: Interval) -> str:
    low, high = interval
    return f"95% interval {format.points(low)} to {format.points(high)}"


def _size_claim(variant: Result, baseline: Result) -> Claim | None:
    ours, theirs = variant.size_bytes, baseline.size_bytes
    if not ours or not theirs:
        return None
    figure = format.times(theirs / ours, "smaller", "larger", "the same size")
    return Claim(figure, f"{format.size(ours)} against the {baseline.precision} source's {format.size(theirs)}")


def _speed_claim(variant: Result, baseline: Result) -> Claim | None:
    ours, theirs = verdicts.rate(variant), verdicts.rate(baseline)
    if not ours or not theirs or not same_machine(variant, baseline):
        return None
    unit = "tokens/s" if variant.speed else "RTFx"
    detail = f"{format.rate(ours)} {unit} against {format.rate(theirs)} for {_peer(baseline)}"
    if any(result.speed and result.speed.noisy for result in (variant, baseline)):
        detail += " (noisy)"
    return Claim(format.times(ours / theirs, "faster", "slower", "as fast"), detail)


def _drift_claim(variant: Result, baseline: Result) -> Claim | None:
    questions_can_rank = variant.mmlu and not verdicts.at_chance(baseline.mmlu)
    if not variant.drift or questions_can_rank:
        return None
    agreement = variant.drift.top1
    if agreement < 1:
        agreement = min(agreement, 0.99)  # Never rounded up to perfect.
    detail = f"how often it picks the source's next token; drift is KL {variant.drift.kl:.2g}"
    return Claim(f"{agreement:.0%} agreement", detail)


def _score_claim(variant: Result, baseline: Result) -> Claim | None:
    score = variant.mmlu
    if not score or not score.difference:
        return None
    name = "MMLU" if score.source.startswith("MMLU") else "score"
    questions = "dev questions" if "dev" in score.source.split() else "questions"
    detail = f"{_interval(score.difference.interval)}, on {score.questions:,} {questions}"
    if verdicts.at_chance(baseline.mmlu):
        detail += ", where the source is at chance"
    return Claim(f"{name} {format.points(score.difference.delta)} points", detail, is_sampled=True)


def _speech_claim(variant: Result, baseline: Result) -> Claim | None:
    difference = verdicts.wer_difference(variant, baseline)
    if not difference:
        return None
    change, interval = difference
    detail = _interval(interval) if interval else "one clip"
    return Claim(f"word errors {format.points(change)} points", detail, is_sampled=True)


def claims(record: Record, variant: Result) -> list[Claim]:
    makers = (_size_claim, _speed_claim, _drift_claim, _score_claim, _speech_claim)
    made = [make(variant, record.baseline) for make in makers]
    return [claim for claim in made if claim]


def answer(record: Record) -> str:
    """The run in one sentence."""
    variant = verdicts.featured(record)
    if not variant:
        if record.status in {"queued", "running"}:
            return "No variant has finished yet."
        return record.error or "Only the baseline was measured."
    facts = ", ".join(map(str, claims(record, variant)))
    if record.recommendation and record.recommendation.variant:
        return f"Ship {variant.name}: {facts}."
    if variant.verdict:
        state = "is measurably worse" if variant.verdict.outcome == "worse" else "is not yet proven"
        return f"No winner yet. {variant.name} {state}: {facts}."
    return f"{variant.name} passed its checks: {facts}."


def reason(record: Record) -> str:
    """Why that is the answer."""
    recommendation, variant = record.recommendation, verdicts.featured(record)
    if recommendation and recommendation.variant:
        return recommendation.reason
    parts = [recommendation.reason] if recommendation else []
    if variant and variant.verdict:
        parts.append(f"{variant.name}: {variant.verdict.text}")
    return " ".join(parts)


def cautions(record: Record) -> list[str]:
    """What a reader must know before trusting the figures."""
    found, score = [], record.baseline.mmlu
    if score and verdicts.at_chance(score):
        found.append(
            f"The baseline's {100 * score.accuracy:.1f}% can't be told from chance "
            f"({100 * score.chance:.0f}%) on these questions, "
            f"so {score.source} can't rank the variants; go by drift."
        )
    for result in record.results:
        name = label(record, result)
        found += [f"{name}: {note}" for note in result.notes]
        if result.speed and result.speed.noisy:
            found.append(f"{name}: its timing was noisy; the repeats disagreed, or other programs were busy.")
        if result.repetition and result.repetition.worse_than_baseline:
            found.append(f"{name}: it repeats itself more than the baseline does in conversation.")
        if verdicts.rate(result) and verdicts.rate(record.baseline) and not same_machine(result, record.baseline):
            found.append(f"{name}: it was timed on other hardware than the baseline, so their speeds are not compared.")
    return found + _faster_pytorch(record) + record.notes


def _faster_pytorch(record: Record) -> list[str]:
    plain = verdicts.rate(record.baseline)
    timed = [(row.speed.decode_tokens_per_s, row.name) for row in record.pytorch if row.speed]
    fastest, name = max(timed, default=(0.0, ""))
    if not plain or fastest <= plain:
        return []
    return [
        f"Speed-ups are over {_peer(record.baseline)}, at {format.rate(plain)} tokens/s. "
        f"{name}, is faster: {format.rate(fastest)} tokens/s."
    ]


def protocol(record: Record) -> list[str]:
    """How the figures were taken."""
    found = []
    if score := next((result.mmlu for result in record.results if result.mmlu), None):
        template = "with" if score.chat_template else "without"
        found.append(
            f"{score.source}: {score.questions:,} of {record.data['questions'].available:,} questions (seed "
            f"{record.spec.seed}), "
            f"{score.shots}-shot, {template} the chat template, through lm-eval. Every build got the same questions."
        )
    if drift := next((result.drift for result in record.results if result.drift), None):
        found.append(f"Drift: mean KL divergence from the baseline over {drift.tokens:,} tokens of {drift.source}.")
    if speed := next((result.speed for result in record.results if result.speed), None):
        places = sorted({result.speed.hardware for result in record.results if result.speed})
        found.append(
            f"Speed: greedy, {speed.prompt_tokens} prompt and {speed.generated_tokens} generated tokens, the median of "
            f"3 or more repeats, on {' and '.join(places)}. Speed-ups are over {_peer(record.baseline)}."
        )
    if speech := next((result.speech for result in record.results if result.speech), None):
        found.append(
            f"Word error rate: {speech.clips} clips ({speech.words:,} words) of {speech.source}, on {speech.hardware}."
        )
    if "calibration" in record.data:
        found.append(f"Calibration: {record.data['calibration'].name}, at {record.spec.effort} effort.")
    if "gpu_use" in record.hardware:
        found.append(record.hardware["gpu_use"]["reason"])
    return [*found, "Sizes are the weights on disk. Intervals are at 95%."]


def versions(record: Record) -> str:
    return ", ".join(f"{package} {version}" for package, version in record.versions.items())
