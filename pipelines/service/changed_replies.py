"""The examples that a run's variants answered otherwise than its baseline, read from the store."""

from pipelines.data import conversations
from pipelines.measure import matching, replies
from pipelines.measure.replies import Change
from pipelines.record import Examples, Record
from pipelines.stages.base import data_path, stage_path
from pipelines.store.database import Store

_ORDER = ("lost", "changed", "gained")


def _effect(reference: str | None, before: str, after: str) -> str:
    if reference is None:
        return "changed"
    effects = {matching.meaning(before): "lost", matching.meaning(after): "gained"}
    return effects.get(matching.meaning(reference), "changed")


def of(store: Store, record: Record) -> list[Change]:
    """By variant, its losses first. Nothing where the store has only the run's record."""

    def said(score: Examples | None) -> list[str]:
        folder = store.home / stage_path(score.stage) if score else None
        return replies.load(folder) if folder and (folder / replies.FILE).is_file() else []

    baseline = record.baseline.examples
    if not baseline or not (path := store.home / data_path(record.data["examples"].fingerprint)).is_file():
        return []
    asked, expected = conversations.exchanges(path), said(baseline)
    found = []
    for variant in record.variants:
        changes = []
        for number, (exchange, before, after) in enumerate(zip(asked, expected, said(variant.examples), strict=False)):
            if matching.meaning(before) != matching.meaning(after):
                effect = _effect(exchange.reference, before, after)
                changes.append(Change(variant.name, number, effect, exchange, before, after))
        found += sorted(changes, key=lambda change: _ORDER.index(change.effect))
    return found


def to_share(store: Store, record: Record) -> list[Change]:
    """Those that a report may quote."""
    return of(store, record) if record.spec.share_examples else []
