"""What a variant saves and costs beside the baseline, a figure at a time."""

from typing import NamedTuple

from pipelines.judge import verdicts
from pipelines.record import MMLU_NAMES, TIMED_IN_BF16, Interval, Record, Result, Speed
from pipelines.report import format, own_scores


class Claim(NamedTuple):
    figure: str
    detail: str  # What it is a figure of.
    is_sampled: bool = False  # Then the figure misleads without the interval in its detail.

    def __str__(self) -> str:
        return f"{self.figure} ({self.detail})" if self.is_sampled else self.figure


class Peer(NamedTuple):
    """What speeds are compared with."""

    name: str
    rate: float | None
    speed: Speed | None


def same_machine(first: Result, second: Result) -> bool:
    timings = [result.speed or result.speech for result in (first, second)]
    return len({(timing.ran_on, timing.hardware) if timing else None for timing in timings}) == 1


def peer(record: Record) -> Peer:
    """The fastest measured way to run the source itself. A quantized PyTorch model is another model."""
    baseline = record.baseline
    precision = "bf16" if TIMED_IN_BF16 in baseline.notes else "fp32"
    name = f"eager {precision} PyTorch" if baseline.backend == "pytorch" else "the baseline"
    peers = [Peer(name, verdicts.rate(baseline), baseline.speed)]
    for row in record.pytorch:
        if baseline.speed and row.speed and row.speed.hardware == baseline.speed.hardware and "int8" not in row.name:
            peers.append(Peer(row.name, row.speed.decode_tokens_per_s, row.speed))
    return max(peers, key=lambda each: each.rate or 0)


def _interval(interval: Interval) -> str:
    low, high = interval
    return f"95% interval {format.points(low)} to {format.points(high)}"


def _size(record: Record, variant: Result) -> Claim | None:
    ours, theirs = variant.size_bytes, record.baseline.size_bytes
    if not ours or not theirs:
        return None
    figure = format.times(theirs / ours, "smaller", "larger", "the same size")
    return Claim(
        figure,
        f"{format.size(ours)} to download, against the {record.baseline.precision} source's {format.size(theirs)}",
    )


def _memory(record: Record, variant: Result) -> Claim | None:
    source = peer(record)
    if not variant.speed or not source.speed or not same_machine(variant, record.baseline):
        return None
    ours, theirs = (
        speed.peak_memory_bytes + (speed.device_memory_bytes or 0) for speed in (variant.speed, source.speed)
    )
    figure = format.times(theirs / ours, "less memory", "more memory", "as much memory")
    return Claim(figure, f"{format.size(ours)} at its peak, against {format.size(theirs)} for {source.name}")


def _float_onnx(record: Record, variant: Result) -> Speed | None:
    """The unquantized build on the same hardware, which shows how much of a gain is ONNX's own."""
    floats = [each.speed for each in record.variants if each.precision in {"fp32", "fp16", "bf16"}]
    if not variant.speed or variant.speed in floats:
        return None
    beside = [speed for speed in (*floats, record.float_onnx) if speed and speed.ran_on == variant.speed.ran_on]
    return max(beside, key=lambda speed: speed.decode_tokens_per_s, default=None)


def _speed(record: Record, variant: Result) -> Claim | None:
    ours, source = verdicts.rate(variant), peer(record)
    if not ours or not source.rate or not same_machine(variant, record.baseline):
        return None
    figure = format.times(ours / source.rate, "faster", "slower", "as fast")
    if any(speed and speed.noisy for speed in (variant.speed, source.speed)):
        figure += " (noisy)"
    unit = "tokens/s" if variant.speed else "RTFx"
    detail = f"{format.rate(ours)} {unit}, against {format.rate(source.rate)} for {source.name}"
    if plain := _float_onnx(record, variant):
        gain = f"{ours / plain.decode_tokens_per_s:.1f}×{', noisy' if plain.noisy else ''}"
        detail += f" and {format.rate(plain.decode_tokens_per_s)} for float ONNX ({gain})"
    return Claim(figure, detail)


def _drift(record: Record, variant: Result) -> Claim | None:
    has_decided = bool(variant.verdict and variant.verdict.basis == "drift")
    if not variant.drift or ((_score(record, variant) or _own(variant)) and not has_decided):
        return None
    agreement = variant.drift.top1
    if agreement < 1:
        agreement = min(agreement, 0.99)  # Never rounded up to perfect.
    detail = f"how often it picks the source's next token; drift is KL {variant.drift.kl:.2g}"
    return Claim(f"{agreement:.0%} agreement", detail)


def _score(record: Record, variant: Result) -> Claim | None:
    """Never a score at chance. Short of a verdict, the estimate says more than the count."""
    sample = verdicts.ranking(record)
    score = verdicts.score_of(variant, sample) if sample else None
    if not score or not score.difference:
        return None
    name = ("MMLU" if score.source in MMLU_NAMES else "score") + (" cloze" if sample == "cloze" else "")
    questions = f"{score.questions:,} {'dev ' if score.source == MMLU_NAMES[1] else ''}questions"
    counted, verdict = score.difference, variant.verdict
    if not score.estimate or (verdict and verdict.basis == sample and verdict.outcome != "undecided"):
        return Claim(
            f"{name} {format.points(counted.delta)} points", f"{_interval(counted.interval)}, on {questions}", True
        )
    detail = (
        f"estimated on {questions}, {_interval(score.estimate.interval)}; "
        f"counting right answers gives {format.points(counted.delta)}"
    )
    return Claim(f"{name} about {format.points(score.estimate.delta)} points", detail, is_sampled=True)


def _speech(record: Record, variant: Result) -> Claim | None:
    difference = verdicts.wer_difference(variant, record.baseline)
    if not difference:
        return None
    change, interval = difference
    detail = _interval(interval) if interval else "one clip"
    return Claim(f"word errors {format.points(change)} points", detail, is_sampled=True)


def _own(variant: Result) -> list[Claim]:
    return [
        Claim(
            f"{score.phrase} {format.points(score.difference.delta)} points",
            f"{_interval(score.difference.interval)}, on {score.asked:,} {score.noun}",
            is_sampled=True,
        )
        for score in own_scores.of(variant).values()
        if score.difference
    ]


def savings(record: Record, variant: Result) -> list[Claim]:
    return [claim for make in (_size, _speed, _memory) if (claim := make(record, variant))]


def costs(record: Record, variant: Result) -> list[Claim]:
    return _own(variant) + [claim for make in (_drift, _score, _speech) if (claim := make(record, variant))]
