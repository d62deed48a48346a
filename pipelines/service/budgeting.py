"""Fitting a run's first results into its time budget, before it starts."""

from pipelines import durations
from pipelines.errors import Refused
from pipelines.record import Record
from pipelines.service import sizing
from pipelines.stages.costs import total
from pipelines.store.database import Store

_FIRST_SHARE = 0.75  # Estimates err, and what is left over is spent better once there are results to go by.
_SMALLEST = {"questions": 28, "clips": 10, "examples": 50}


def _seconds(store: Store, record: Record, **changes: object) -> float:
    """A search counts with its first size only, since it tries more only while there is time."""
    changed = record.model_copy(update={"spec": record.spec.model_copy(update=changes)})
    return total(line.needs for line in sizing.estimate(store, changed, whole_search=False)).seconds


def _fit_examples(store: Store, record: Record, room_s: float) -> float:
    """They give way last, since they decide. Prose is already asked for briefly, which a count would undo."""
    asked = size = record.sizes("examples", None)[0]
    seconds = _seconds(store, record)
    while seconds > room_s and size > _SMALLEST["examples"]:
        size = max(size // 2, _SMALLEST["examples"])
        if (fewer_s := _seconds(store, record, example_count=size)) < seconds:
            seconds, record.spec = fewer_s, record.spec.model_copy(update={"example_count": size})
    if (size := record.sizes("examples", None)[0]) < asked:
        record.notes.append(f"To fit the budget it began with {size:,} examples, not {asked:,}.")
    return seconds


def fit(store: Store, record: Record) -> None:
    """Shrink the first sample as far as the budget needs, and say so in the record's notes."""
    spec, words = record.spec, durations.in_words
    if not spec.budget:
        return
    building_s = _seconds(store, record, measure=(), tasks=(), examples=None)
    if building_s > spec.budget and not spec.force:
        raise Refused(
            f"The builds alone would take about {words(building_s)}, and the budget is {words(spec.budget)}; "
            f"set --budget to {words(2 * building_s)} or more, or choose fewer variants."
        )
    name, asked = "questions", record.asked
    if audio := record.data.get("audio"):
        name, asked = "clips", min(spec.clips, audio.available or spec.clips)
    size = asked
    while (seconds := _seconds(store, record, **{name: size or None})) > _FIRST_SHARE * spec.budget:
        if size <= _SMALLEST[name]:
            break
        size = max(size // 2, _SMALLEST[name])
    if size < asked:
        record.spec = spec.model_copy(update={name: size})
        record.notes.append(
            f"To fit the budget it began with {size:,} {name}, not {asked:,}, and added what time allowed."
        )
    if spec.examples:
        seconds = _fit_examples(store, record, _FIRST_SHARE * spec.budget)
    if seconds > spec.budget:
        record.notes.append(
            f"The first results should take {words(seconds)}, more than the budget; they are never cut short."
        )
