"""Recorded runs that ship with the product, so that the page is never empty."""

import functools
from pathlib import Path

import assets
from pipelines.judge import picks
from pipelines.record import Record, Recorded
from pipelines.spec import PATH_OPTIONS

FOLDER = assets.FOLDER / "recorded"


@functools.cache
def load() -> dict[str, Record]:
    records = [Record.model_validate_json(path.read_bytes()) for path in FOLDER.glob("*.json")]
    return {record.id: record for record in sorted(records, key=_rank)}


def _rank(record: Record) -> tuple[bool, bool, int]:
    """The page opens on the first: a language model with a proven or likely pick, and the largest such."""
    has_winner = any(pick.confidence != "closest" for pick in picks.of(record))
    return record.source.task != "text", not has_winner, -record.source.parameters


def portable(record: Record) -> Record:
    """A copy for other people's eyes, without this machine's paths."""
    copy = record.model_copy(deep=True)
    names = {name: Path(value).name for name in PATH_OPTIONS if (value := getattr(copy.spec, name))}
    base = (copy.original or copy.source).base
    for role, source in (("model", copy.source), ("source", copy.original), ("base", base)):
        if source and not source.on_hub:
            source.location = source.name
            names[role] = getattr(copy.spec, role) and source.name
    copy.spec = copy.spec.model_copy(update=names | {"address": copy.spec.address and "cluster"})
    for result in copy.results:
        result.path = None
    return copy


def record_as(record: Record, name: str, command: str) -> Path:
    example = portable(record)
    example.id, example.recorded, example.steps = f"example-{name}", Recorded(command=command), []
    path = FOLDER / f"{name}.json"
    FOLDER.mkdir(exist_ok=True)
    path.write_text(example.model_dump_json() + "\n", encoding="utf-8")
    return path
