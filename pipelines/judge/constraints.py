"""The memory and the speed that a user demands, beside what a variant was measured to have."""

from typing import Literal, NamedTuple

from pipelines.record import Record, Result

Topic = Literal["memory", "speed"]


class Constraint(NamedTuple):
    topic: Topic
    excess: float | None  # Above 1 it is broken. None if it could not be measured.
    text: str  # A clause about the variant.


def _figures(record: Record, variant: Result) -> tuple[int, float, str] | None:
    if full := variant.at_context:
        return full.peak_memory_bytes, full.decode_tokens_per_s, f" at {full.tokens:,} tokens"
    if (speed := variant.speed) and not record.spec.context:
        return speed.peak_memory_bytes + (speed.device_memory_bytes or 0), speed.decode_tokens_per_s, ""
    return None


def of(record: Record, variant: Result) -> list[Constraint]:
    most, least = record.spec.max_memory, record.spec.min_speed
    if not (figures := _figures(record, variant)):
        asked: dict[Topic, float | None] = {"memory": most, "speed": least}
        return [Constraint(topic, None, f"its {topic} could not be measured here") for topic in asked if asked[topic]]
    (memory, rate, where), found = figures, []
    if most:
        text = f"it needs {memory / 1e6:,.0f} MB of memory{where}, against a limit of {most / 1e6:,.0f} MB"
        found.append(Constraint("memory", memory / most, text))
    if least:
        text = f"it decodes {rate:,.1f} tokens/s{where}, against the {least:,g} asked for"
        found.append(Constraint("speed", least / rate, text))
    return found


def excess(record: Record, variant: Result) -> float:
    """By how much its worst is broken, or 1."""
    return max([1.0, *(each.excess or 1.0 for each in of(record, variant))])
