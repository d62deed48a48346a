"""What a plot can show of a build: a value with its interval or range, in the plot's units."""

from collections.abc import Callable, Sequence

from pipelines.judge import verdicts
from pipelines.record import Interval
from pipelines.report import own_scores, tables
from pipelines.report.tables import Entry

Estimate = tuple[float, Interval | None]
Value = Estimate | None
DRIFT_AXIS = "Drift, KL in nats (lower is better)"
Rows = Sequence[Entry]


def points(value: float, interval: Interval | None) -> Estimate:
    return 100 * value, interval and (100 * interval[0], 100 * interval[1])


def measured(rows: Rows, read: Callable[[Entry], Value]) -> list[tuple[Entry, Estimate]]:
    values = [read(entry) for entry in rows]
    return [(entry, value) for entry, value in zip(rows, values, strict=True) if value]


def score(entry: Entry) -> Value:
    found = entry.score
    return points(found.accuracy, found.interval) if found else None


def change(entry: Entry) -> Value:
    found = entry.score
    return points(found.difference.delta, found.difference.interval) if found and found.difference else None


def _on_examples(entry: Entry) -> Value:
    found = own_scores.on_examples(entry.result)
    return points(found.value, found.interval) if found else None


def drift(entry: Entry) -> Value:
    found = entry.result.drift
    return (found.kl, found.kl_interval) if found else None


def wer(entry: Entry) -> Value:
    speech = entry.result.speech
    return points(speech.wer, speech.interval) if speech else None


def decode(entry: Entry) -> Value:
    speed = entry.result.speed
    return (speed.decode_tokens_per_s, speed.decode_range) if speed else None


def rtfx(entry: Entry) -> Value:
    speech = entry.result.speech
    return (speech.rtfx, speech.rtfx_range) if speech and speech.rtfx else None


def size_mb(entry: Entry) -> Value:
    size = entry.result.size_bytes
    return (size / 1e6, None) if size else None


def memory_mb(entry: Entry) -> Value:
    speed = entry.result.speed
    return ((speed.peak_memory_bytes + (speed.device_memory_bytes or 0)) / 1e6, None) if speed else None


def quality_axis(rows: Rows) -> tuple[str, Callable[[Entry], Value], bool]:
    """The figure that can rank these builds: its axis title, how to read it, and whether higher is better."""
    baselines = [entry.record.baseline for entry in rows]
    if any(baseline.speech for baseline in baselines):
        return "Word error rate, % (lower is better)", wer, False
    bases = {baseline.examples.basis if baseline.examples else None for baseline in baselines}
    if bases in ({"exact_match"}, {"agreement"}) and (found := own_scores.on_examples(baselines[0])):
        return f"{found.name}, % (higher is better)", _on_examples, True
    ranks = bases != {"drift"} and any(verdicts.ranking(entry.record) for entry in rows)
    if ranks or not any(baseline.drift for baseline in baselines):
        return f"{tables.score_name(rows)}, % (higher is better)", score, True
    return DRIFT_AXIS, drift, False


def own_score(name: str, entry: Entry) -> Value:
    found = own_scores.of(entry.result).get(name)
    return points(found.value, found.interval) if found else None


def own_change(name: str, entry: Entry) -> Value:
    found = own_scores.of(entry.result).get(name)
    return points(found.difference.delta, found.difference.interval) if found and found.difference else None
