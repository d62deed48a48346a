"""The HTML that the page and the offline report share."""

from collections.abc import Iterable, Sequence
from typing import Any

from pipelines.judge import picks
from pipelines.record import Pick, Record, Result, Turn
from pipelines.report import claims, sentences, tables, templates
from pipelines.report.tables import Table


def notice(text: str, kind: str = "note") -> str:
    """`kind` is note, warning, error or success."""
    return templates.render("notice.html", text=text, kind=kind)


def bullets(lines: Iterable[str]) -> str:
    return templates.render("bullets.html", lines=lines)


def _machine(record: Record) -> str:
    hardware = record.hardware
    return ", ".join([str(hardware.get("cpu")), f"{hardware.get('cores')} cores", *hardware.get("gpus", [])])


def _reply(result: Result) -> Turn | None:
    return result.repetition.turns[0] if result.repetition else result.reply


def _shown(record: Record, pick: Pick) -> dict[str, Any]:
    variant = picks.variant_of(record, pick)
    return pick.model_dump() | {
        "heading": sentences.heading(record, pick),
        "savings": claims.savings(record, variant),
        "costs": claims.costs(record, variant),
        "before": _reply(record.baseline),
        "after": _reply(variant),
    }


def overview(records: Sequence[Record]) -> str:
    """The first run's answer."""
    first = records[0]
    return templates.render(
        "overview.html",
        record=first,
        machine=_machine(first),
        answer=sentences.answer(first),
        picks=[_shown(first, pick) for pick in picks.of(first)],
    )


def results(records: Sequence[Record]) -> str:
    """Every run's results and cautions."""
    rows = tables.entries(records)
    return templates.render(
        "results.html",
        failures=[f"{entry.label} failed. {entry.result.error}" for entry in rows if entry.result.error],
        summary=tables.summary(rows),
        cautions=tables.mismatches(rows) + tables.of_each(records, sentences.cautions),
    )


def _method(record: Record) -> list[str]:
    lines = [f"{record.source.name} at revision {record.source.revision}.", *sentences.protocol(record)]
    lines.append(sentences.versions(record))
    if record.recorded:
        lines.append(f"To measure it again: {record.recorded.command}")
    return lines


def evidence(records: Sequence[Record], flips: Table | None = None) -> str:
    details = tables.details(tables.entries(records))
    if flips and flips.rows:
        details.append(flips)
    return templates.render("evidence.html", tables=details, methods=[_method(record) for record in records])
