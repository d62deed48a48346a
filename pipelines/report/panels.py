"""The HTML that the page and the offline report share."""

from collections.abc import Iterable, Sequence

from pipelines.judge import verdicts
from pipelines.record import Record
from pipelines.report import sentences, tables, templates
from pipelines.report.tables import Table


def notice(text: str, kind: str = "note") -> str:
    """`kind` is note, warning, error or success."""
    return templates.render("notice.html", text=text, kind=kind)


def bullets(lines: Iterable[str]) -> str:
    return templates.render("bullets.html", lines=lines)


def _machine(record: Record) -> str:
    hardware = record.hardware
    return ", ".join([str(hardware.get("cpu")), f"{hardware.get('cores')} cores", *hardware.get("gpus", [])])


def overview(records: Sequence[Record]) -> str:
    """The first run's answer."""
    first = records[0]
    variant = verdicts.featured(first)
    return templates.render(
        "overview.html",
        record=first,
        machine=_machine(first),
        answer=sentences.answer(first),
        claims=sentences.claims(first, variant) if variant else [],
        reason=sentences.reason(first),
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
